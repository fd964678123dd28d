#pragma once

// An optimizer is an update rule on spans, and knows nothing of ranks. A rule is a struct with:
//
//   name                        for checkpoints and errors
//   Options                     an aggregate with at least `lr`
//   slots(options, shape, dtype)  the state it keeps for one parameter
//   update<T>(options, update)  one step of one parameter
//   settings(options)           optional: the options by name, to be checked and compared
//   GroupOptions                optional: `Options` with each field optional, and `over(options)`
//                               to fill the gaps, so a new group inherits what it does not name
//   granule(shape)              optional: shards and windows are cut at multiples of this
//
// For the same bits on any world size, `update` should be a plain loop. Eigen computes the ends of
// an array with scalar code, so its rounding would depend on where a shard ends.

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>

#include "lockstep/autograd/shape.hpp"
#include "lockstep/core/dtype.hpp"
#include "lockstep/core/light/function.hpp"
#include "lockstep/core/range.hpp"

namespace lockstep {

/// One array of a rule's state for one parameter. It starts as zeros.
struct Slot {
  std::string name;
  DType dtype = DType::float32;
  std::size_t stride = 1;  ///< One entry for this many elements; it must divide the granule.
  std::size_t shared = 0;  ///< If not 0, the slot is not sharded: every rank has this many entries.
};

/// One option, and the values it may take: from `least` up to, but without, `limit`.
struct Setting {
  std::string_view name;
  double value = 0;
  double least = 0;
  double limit = std::numeric_limits<double>::infinity();
};

/// A run of one parameter's elements, with their gradients and state.
template <class T>
struct Window {
  Range range;
  std::span<T> weights;
  std::span<const T> grads;
  std::span<std::byte* const> slots;
  std::size_t thread = 0;  ///< In a parallel pass: below `num_threads()`, and this visit's alone.

  /// The entries of a slot from this window's first on; or all those of a shared slot.
  template <class Entry = T>
  Entry* state(std::size_t slot) const {
    return reinterpret_cast<Entry*>(slots[slot]);
  }
};

/// One step of one parameter, of which this rank may hold all, some or none.
template <class T>
class Update {
 public:
  using Visit = detail::LightFunction<void(const Window<T>&)>;

  virtual ~Update() = default;

  /// The whole parameter's.
  virtual const Shape& shape() const = 0;
  /// How many times the parameter has been stepped, this time included.
  virtual std::int64_t step() const = 0;

  /// Calls `visit` on windows that cover this rank's part. It changes the weights and the state.
  virtual void each(const Visit& visit) = 0;
  /// The same, for a pass that leaves the weights alone.
  virtual void scan(const Visit& visit) = 0;
  /// The same two passes on the rank's threads, which visit several windows at once, in any order.
  virtual void each_in_parallel(const Visit& visit) { each(visit); }
  virtual void scan_in_parallel(const Visit& visit) { scan(visit); }

  /// The entries of a shared slot.
  virtual std::span<T> shared(std::size_t slot) = 0;
  /// Combines `values` across shards. They are integers, so that the order cannot matter.
  virtual void sum_across(std::span<std::int64_t> values) = 0;
  virtual void max_across(std::span<std::int64_t> values) = 0;
};

}  // namespace lockstep
