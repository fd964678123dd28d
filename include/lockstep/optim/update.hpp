#pragma once

// Runs a rule over one piece in a single pass: each window's gradient is scaled, its weights are
// updated, and the result is copied to the model, all while the window is in the cache.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "lockstep/core/light/vector.hpp"
#include "lockstep/core/windowed_pass.hpp"
#include "lockstep/kernels/fold.hpp"
#include "lockstep/optim/placement.hpp"
#include "lockstep/optim/rule.hpp"

namespace lockstep::detail {

/// One slot's entries for this rank's piece of a parameter.
struct SlotState {
  Slot slot;
  std::size_t size = 0;  ///< Entries on all ranks together.
  Range held;
  Buffer entries;
};

/// What an optimizer remembers about one parameter. The slots are made at its first step.
struct Trained {
  Parameter parameter;
  std::size_t group = 0;
  std::int64_t steps = 0;
  LightVector<SlotState> slots;
};

/// Of one element, in the units of `work_grain`.
inline constexpr std::size_t update_cost = 4;

template <class T>
class PieceUpdate final : public Update<T> {
 public:
  PieceUpdate(const Trained& trained, const Piece& piece, std::size_t granule, Placement& placement)
      : trained_(trained), piece_(piece), granule_(granule), placement_(placement) {}

  const Shape& shape() const override { return trained_.parameter.shape(); }
  std::int64_t step() const override { return trained_.steps; }
  using Visit = typename Update<T>::Visit;
  void each(const Visit& visit) override { pass(visit, true, false); }
  void scan(const Visit& visit) override { pass(visit, false, false); }
  void each_in_parallel(const Visit& visit) override { pass(visit, true, true); }
  void scan_in_parallel(const Visit& visit) override { pass(visit, false, true); }

  std::span<T> shared(std::size_t slot) override {
    const SlotState& state = trained_.slots.at(slot);
    return {reinterpret_cast<T*>(state.entries.at(0).memory), state.slot.shared};
  }

  void sum_across(std::span<std::int64_t> values) override {
    if (!piece_.replicated) {
      placement_.sum_across(values);
    }
  }

  void max_across(std::span<std::int64_t> values) override {
    if (!piece_.replicated) {
      placement_.max_across(values);
    }
  }

 private:
  static constexpr std::size_t weights = 0;  // The order of the operands.
  static constexpr std::size_t grads = 1;
  static constexpr std::size_t model_copy = 2;
  static constexpr std::size_t slots = 3;

  void pass(const Visit& visit, bool changes_weights, bool parallel) {
    LightVector<Operand> operands{
        {.start = piece_.weights, .writes = changes_weights},
        {.start = piece_.grads, .writes = false},
        {.start = piece_.model_copy, .reads = false, .writes = changes_weights}};
    for (const SlotState& state : trained_.slots) {
      // With a stride that no window reaches, a shared slot stays at its first entry.
      operands.push_back({.start = state.entries.at(0),
                          .stride = state.slot.shared != 0 ? never : state.slot.stride});
    }
    WindowedPass windows(piece_.range, std::move(operands), granule_);
    const auto visit_window = [&](Range window, std::span<std::byte* const> entries,
                                  PoolTask task) {
      const std::size_t count = window.size();
      visit({window,
             {reinterpret_cast<T*>(entries[weights]), count},
             {gradient(entries[grads], task.scratch<T>(), count), count},
             entries.subspan(slots),
             task.thread});
      if (changes_weights && piece_.model_copy) {
        convert(entries[weights], dtype_of<T>, entries[model_copy], piece_.model_copy.dtype, count);
      }
    };
    if (parallel) {
      windows.run_in_parallel("optimizer", update_cost, windows.longest_in_parallel() * sizeof(T),
                              visit_window);
      return;
    }
    const Scratch<std::byte> scaled(windows.longest() * sizeof(T));
    windows.run([&](Range window, std::span<std::byte* const> entries) {
      visit_window(window, entries, {.memory = scaled.data()});
    });
  }

  const T* gradient(const void* held, T* scaled, std::size_t count) const {
    if (piece_.grad_factor != 1 || piece_.grads.dtype != dtype_of<T>) {
      scale_values(held, piece_.grads.dtype, piece_.grad_factor, scaled, dtype_of<T>, count);
      held = scaled;
    }
    if (piece_.clip_factor != 1) {
      scale_values(held, dtype_of<T>, piece_.clip_factor, scaled, dtype_of<T>, count);
      held = scaled;
    }
    return static_cast<const T*>(held);
  }

  const Trained& trained_;
  const Piece& piece_;
  std::size_t granule_;
  Placement& placement_;
};

}  // namespace lockstep::detail
