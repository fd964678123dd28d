#pragma once

// The gradients of one flat buffer, in up to three places:
//
//   forming  one micro-batch's whole gradient, from the layer's backward until it is reduced
//   sum      this rank's chunk, added over the step's micro-batches in their order
//   whole    stages 0 and 1 only: the finished gradient, on every rank. At stage 0, `sum` is in it.

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "lockstep/comm/group.hpp"
#include "lockstep/core/windowed_pass.hpp"
#include "lockstep/dist/detail/layout.hpp"
#include "lockstep/dist/detail/policy.hpp"
#include "lockstep/kernels/exact_sum.hpp"
#include "lockstep/kernels/fold.hpp"
#include "lockstep/optim/placement.hpp"

namespace lockstep::detail {

class FlatGradients {
 public:
  FlatGradients(const Layout& layout, const Policy& policy, std::size_t rank,
                const std::shared_ptr<Disk>& disk)
      : layout_(layout),
        policy_(policy),
        type_(policy.gradient_type()),
        chunk_(layout.chunks[rank]),
        forming_(
            std::make_shared<Storage>(layout.size() * size_of(policy.compute), Category::grads)),
        states_(layout.segments.size()) {
    if (!policy.shards_gradients()) {
      whole_ = Buffer(layout.size(), type_, Category::grads);
    }
    if (policy.shards_optimizer()) {
      chunk_sum_ = Buffer(chunk_.size(), type_, Category::grads,
                          policy.shards_parameters() ? disk : nullptr);
    }
    for (const Segment& segment : layout.segments) {
      leaf_of(segment.parameter).place = [this, &segment] {
        forming_->acquire();
        return Access::over(forming_, segment.range.begin, segment.parameter.shape(),
                            policy_.compute);
      };
      leaf_of(segment.parameter).gradient = {};
    }
  }
  FlatGradients(const FlatGradients&) = delete;
  FlatGradients& operator=(const FlatGradients&) = delete;
  ~FlatGradients() {
    for (const Segment& segment : layout_.segments) {
      leaf_of(segment.parameter).place = nullptr;
      Access::node(segment.parameter)->pending = {};
    }
  }

  struct State {
    bool used = false;       ///< By this rank; once the step's gradients are final, by any.
    bool holds_sum = false;  ///< Otherwise the next fold overwrites.
  };

  const Layout& layout() const { return layout_; }
  std::vector<State>& states() { return states_; }

  /// During backward: the number of the last node that will add to these gradients.
  std::size_t first_use() const {
    std::size_t first = never;
    for (const Segment& segment : layout_.segments) {
      first = std::min(first, leaf_of(segment.parameter).first_use);
    }
    return first;
  }

  /// Completes the micro-batch's gradient and offers it. A parameter that was not used gets -0,
  /// the one number whose addition changes no bit. `cast_scale` applies on rounding to 16 bits.
  Group::Offered seal(double cast_scale) {
    std::byte* data = forming_->acquire();
    for (std::size_t index = 0; index < states_.size(); ++index) {
      const Segment& segment = layout_.segments[index];
      if (std::exchange(Access::node(segment.parameter)->pending, {}).defined()) {
        states_[index].used = true;
      } else {
        dispatch(policy_.compute, [&]<class T>(T) {
          std::fill_n(reinterpret_cast<T*>(data) + segment.range.begin, segment.range.size(), -T{});
        });
      }
    }
    if (type_ != policy_.compute) {
      scale_values(data, policy_.compute, cast_scale, data, type_, layout_.size());
    }
    return {data, layout_.chunks};
  }

  void release_forming() { forming_->release(); }

  /// Adds the ranks' `copies` of `window` to the sum, one after the other: the same left fold as
  /// one thread's loop over the micro-batches. The last fold of a step can measure the result while
  /// it is in the cache.
  void fold(Range window, std::span<const void* const> copies, ExactSum* squares) {
    for (std::size_t index = 0; index < states_.size(); ++index) {
      const bool holds_sum = states_[index].holds_sum;
      const auto fold_part = [&](Range part, std::byte* sum) {
        const void* so_far = holds_sum ? sum : nullptr;
        for (const void* copy : copies) {
          const void* next =
              static_cast<const std::byte*>(copy) + (part.begin - window.begin) * size_of(type_);
          if (so_far != nullptr) {
            add_values(so_far, next, sum, type_, part.size());
          }
          so_far = so_far != nullptr ? sum : next;
        }
        convert(so_far, type_, sum, type_, part.size());  // Copies, if there was only one term.
        if (squares != nullptr) {
          add_squares(sum, part.size(), *squares);
        }
      };
      sweep_sum(overlap(window, layout_.segments[index].range), holds_sum, true, fold_part);
    }
  }

  void mark_folded() {
    for (State& state : states_) {
      state.holds_sum = true;
    }
  }

  /// Adds the squares of this rank's chunk of the mean gradient.
  void measure(ExactSum& squares) const {
    for (std::size_t index = 0; index < states_.size(); ++index) {
      if (states_[index].used) {
        sweep_sum(
            overlap(chunk_, layout_.segments[index].range), true, false,
            [&](Range part, const std::byte* sum) { add_squares(sum, part.size(), squares); });
      }
    }
  }

  /// Starts adding micro-batches whose sum times `factor` will be the mean. Gradients that were
  /// not zeroed, times `clip`, stay in it.
  void open(double factor, double clip) {
    const double change = factor_ * clip / factor;
    for (std::size_t index = 0; index < states_.size(); ++index) {
      if (states_[index].holds_sum && change != 1) {
        sweep_sum(overlap(chunk_, layout_.segments[index].range), true, true,
                  [&](Range part, std::byte* sum) {
                    scale_values(sum, type_, change, sum, type_, part.size());
                  });
      }
      leaf_of(layout_.segments[index].parameter).gradient = {};
    }
    factor_ = factor;
  }

  /// Stages 0 and 1: puts this rank's chunk of the mean in `whole`, ready for an all-gather.
  Group::Gathered averaged_chunks() {
    std::byte* mine = whole_.at(chunk_.begin).memory;
    if (whole_is_mean()) {
      scale_values(sum_at(chunk_.begin).memory, type_, factor_, mine, type_, chunk_.size());
      factor_ = chunk_sum_ ? factor_ : 1;
    }
    return {mine, whole_.at(0).memory, layout_.chunks};
  }

  /// Stages 0 and 1: lets `grad()` show the mean.
  void expose() const {
    for (std::size_t index = 0; whole_ && whole_is_mean() && index < states_.size(); ++index) {
      if (const auto& [parameter, range] = layout_.segments[index]; states_[index].used) {
        const Tensor mean = Access::over(whole_.storage(), range.begin, parameter.shape(), type_);
        Access::values(mean).name = parameter.name() + "'s gradient";
        Access::values(mean).sharded = policy_.shards_optimizer();
        leaf_of(parameter).gradient = mean;
      }
    }
  }

  void zero(std::size_t index) {
    states_[index] = {};
    Access::node(layout_.segments[index].parameter)->pending = {};
  }

  /// Adds a parameter's gradient, if it has one, to the `piece` of it that this rank steps.
  void attach(std::size_t index, Piece& piece) const {
    if (states_[index].used) {
      const std::size_t begin = layout_.segments[index].range.begin + piece.range.begin;
      piece.grads = sum_at(piece.range.empty() ? chunk_.begin : begin);
      piece.grad_factor = factor_;
    }
  }

  void count(MemoryBytes& total) const {
    forming_->count(total);
    chunk_sum_.count(total);
    whole_.count(total);
  }

 private:
  /// At stage 0 the optimizer reads `whole`, so 16-bit gradients stay scaled there.
  bool whole_is_mean() const { return chunk_sum_ || type_ == policy_.compute; }

  Address sum_at(std::size_t index) const {
    return chunk_sum_ ? chunk_sum_.at(index - chunk_.begin) : whole_.at(index);
  }

  void sweep_sum(Range range, bool reads, bool writes,
                 const std::function<void(Range, std::byte*)>& visit) const {
    if (!range.empty()) {
      WindowedPass(range, {{.start = sum_at(range.begin), .reads = reads, .writes = writes}})
          .run([&](Range part, std::span<std::byte* const> entries) { visit(part, entries[0]); });
    }
  }

  void add_squares(const std::byte* sum, std::size_t count, ExactSum& squares) const {
    dispatch(policy_.compute, [&]<class T>(T) {
      for_each_window({0, count}, 1024, [&](Range part) {
        std::array<T, 1024> mean;
        scale_values(sum + part.begin * size_of(type_), type_, factor_, mean.data(), dtype_of<T>,
                     part.size());
        squares.add_squares(mean.data(), part.size());
      });
    });
  }

  const Layout& layout_;
  const Policy& policy_;
  DType type_;
  Range chunk_;
  std::shared_ptr<Storage> forming_;
  Buffer chunk_sum_;
  Buffer whole_;
  double factor_ = 1;  // What turns the sum into the mean.
  std::vector<State> states_;
};

}  // namespace lockstep::detail
