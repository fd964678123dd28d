#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/core/light/lookup.hpp"
#include "lockstep/core/windowed_pass.hpp"
#include "lockstep/dist/detail/flat_gradients.hpp"
#include "lockstep/kernels/fold.hpp"
#include "lockstep/kernels/matrix.hpp"

namespace lockstep::detail {

/// For each data-parallel rank, the elements whose gradients it adds up.
inline std::vector<Range> summed_parts(const Layout& layout, std::size_t replicas) {
  std::vector<Range> parts;
  parts.reserve(replicas * layout.chunks.size());
  for (std::size_t replica = 0; replica < replicas; ++replica) {
    for (const Range chunk : layout.chunks) {
      const Range part = chunk_at(chunk.size(), replicas, replica);
      parts.push_back({chunk.begin + part.begin, chunk.begin + part.end});
    }
  }
  return parts;
}

LOCKSTEP_INLINE FlatGradients::FlatGradients(const Layout& layout, const Policy& policy,
                                             const GradientScale& scale, const MeshGroups& groups,
                                             const std::shared_ptr<Disk>& disk)
    : layout_(layout),
      policy_(policy),
      scale_(scale),
      type_(policy.gradient_type()),
      chunk_(layout.chunks[groups.shards->rank()]),
      parts_(summed_parts(layout, MeshGroups::size_of(groups.replicas))),
      summed_(parts_[groups.data->rank()]),
      unreduced_(
          std::make_shared<Storage>(layout.size() * size_of(policy.compute), Category::grads)),
      carries_(MeshGroups::rank_in(groups.teams) == 0),
      states_(layout.segments.size()) {
  if (!policy.shards_gradients()) {
    whole_ = Buffer(layout.size(), type_, Category::grads);
  }
  if (policy.shards_optimizer()) {
    chunk_sum_ =
        Buffer(chunk_.size(), type_, Category::grads, policy.shards_parameters() ? disk : nullptr);
  }
  for (const Segment& segment : layout.segments) {
    leaf_of(segment.parameter).place = [this, &segment] {
      return Access::over(destination(), segment.range.begin, segment.parameter.shape(),
                          policy_.compute);
    };
    leaf_of(segment.parameter).gradient = {};
  }
}

LOCKSTEP_INLINE FlatGradients::~FlatGradients() {
  for (const Segment& segment : layout_.segments) {
    leaf_of(segment.parameter).place = nullptr;
    Access::node(segment.parameter)->pending = {};
  }
}

LOCKSTEP_INLINE bool FlatGradients::any_used() const {
  return any_where(states_, [](const State& state) { return state.used; });
}

LOCKSTEP_INLINE void FlatGradients::carry_over(const GradientScale& next) {
  for (std::size_t index = 0; index < states_.size(); ++index) {
    const Parameter& parameter = layout_.segments[index].parameter;
    leaf_of(parameter).gradient = {};
    states_[index].holds_sum = carries_ && states_[index].used && states_[index].holds_sum;
    if (!states_[index].holds_sum) {
      continue;
    }
    std::vector factors{to_mean(), scale_.clip(parameter), next.from_mean()};
    if (type_ != policy_.compute) {  // The mean itself may be too small for 16 bits.
      factors = {factors[0] * factors[1] * factors[2]};
    }
    each_window(own_part(index), true, true, [&](Range part, std::byte* sum, PoolTask /*task*/) {
      for (const double factor : factors) {
        scale_values(sum, type_, factor, sum, type_, part.size());
      }
    });
  }
  sum_is_mean_ = false;
}

LOCKSTEP_INLINE Group::ScatterInput FlatGradients::scatter_input() {
  std::byte* data = destination()->data();
  for (std::size_t index = 0; index < states_.size(); ++index) {
    const Segment& segment = layout_.segments[index];
    if (std::exchange(Access::node(segment.parameter)->pending, {}).defined()) {
      states_[index].used = true;
    } else {
      dispatch(policy_.compute, [&]<class T>(T) {
        fill_values(reinterpret_cast<T*>(data) + segment.range.begin, segment.range.size(), -T{});
      });
    }
  }
  if (type_ != policy_.compute) {
    scale_values(data, policy_.compute, scale_.cast(), data, type_, layout_.size());
  }
  return {data, parts_};
}

LOCKSTEP_INLINE void FlatGradients::release_unreduced() {
  unreduced_->release();
  destination_ = nullptr;
}

LOCKSTEP_INLINE void FlatGradients::add_to_sum(Range window, std::span<const void* const> copies,
                                               bool last, ExactSum* squares) {
  const bool averages = last && averages_in_place();
  ThreadSquares parts(squares != nullptr ? num_threads() : 0);
  for (std::size_t index = 0; index < states_.size(); ++index) {
    const bool holds_sum = states_[index].holds_sum;
    const auto add_part = [&](Range part, std::byte* sum, PoolTask task) {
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
      if (averages && to_mean() != 1) {
        scale_values(sum, type_, to_mean(), sum, type_, part.size());
      }
      if (squares != nullptr) {
        add_squares(sum, part.size(), averages ? 1 : to_mean(), 1, task, parts);
      }
    };
    each_window(overlap(window, layout_.segments[index].range), holds_sum, true, add_part);
  }
  for (const ExactDigits& part : parts) {
    squares->add(part);
  }
}

LOCKSTEP_INLINE void FlatGradients::mark_summed(bool last) {
  sum_is_mean_ = last && averages_in_place();
  for (State& state : states_) {
    state.holds_sum = true;
  }
}

LOCKSTEP_INLINE void FlatGradients::all_gather_sum(Group& replicas, const std::string& label,
                                                   Where where) const {
  const auto share = [&](Range window, std::byte* sum) {
    std::vector<Range> bounds = chunk_bounds(chunk_.size(), replicas.size());
    for (Range& part : bounds) {
      part = within({chunk_.begin + part.begin, chunk_.begin + part.end}, window);
    }
    const void* mine = element_at(sum, bounds[replicas.rank()].begin, type_);
    replicas.all_gather(std::array{Group::Gathered{mine, sum, bounds}}, type_, label, where);
  };
  if (const Address sum = sum_at(chunk_.begin); sum.disk == nullptr) {
    share(chunk_, sum.memory);
  } else {
    WindowedPass(chunk_, {{.start = sum}})
        .run_even_if_dry(
            [&](Range window, std::span<std::byte* const> entries) { share(window, entries[0]); });
  }
}

LOCKSTEP_INLINE Group::Gathered FlatGradients::averaged_chunks() {
  std::byte* mine = whole_.at(chunk_.begin).memory;
  if (whole_is_mean() && !sum_is_mean_) {
    scale_values(sum_at(chunk_.begin).memory, type_, to_mean(), mine, type_, chunk_.size());
    sum_is_mean_ = !chunk_sum_;
  }
  return {mine, whole_.at(0).memory, layout_.chunks};
}

LOCKSTEP_INLINE void FlatGradients::expose() const {
  for (std::size_t index = 0; whole_ && whole_is_mean() && index < states_.size(); ++index) {
    if (const auto& [parameter, range] = layout_.segments[index]; states_[index].used) {
      const Tensor mean = Access::over(whole_.storage(), range.begin, parameter.shape(), type_);
      Access::values(mean).name = parameter.name() + "'s gradient";
      Access::values(mean).sharded = policy_.shards_optimizer();
      leaf_of(parameter).gradient = mean;
    }
  }
}

LOCKSTEP_INLINE void FlatGradients::add_norm_squares(std::size_t index, double clip,
                                                     ExactSum& squares) const {
  ThreadSquares parts(num_threads());
  each_window(overlap(summed_, layout_.segments[index].range), true, false,
              [&](Range part, std::byte* sum, PoolTask task) {
                add_squares(sum, part.size(), to_mean(), clip, task, parts);
              });
  for (const ExactDigits& part : parts) {
    squares.add(part);
  }
}

LOCKSTEP_INLINE void FlatGradients::attach(std::size_t index, Piece& piece) const {
  const Segment& segment = layout_.segments[index];
  piece.grads =
      sum_at(piece.range.empty() ? chunk_.begin : segment.range.begin + piece.range.begin);
  piece.grad_factor = to_mean();
  piece.clip_factor = scale_.clip(segment.parameter);
}

LOCKSTEP_INLINE void FlatGradients::zero(std::size_t index) {
  states_[index] = {};
  Access::node(layout_.segments[index].parameter)->pending = {};
}

LOCKSTEP_INLINE void FlatGradients::count(MemoryBytes& total) const {
  unreduced_->count(total);
  chunk_sum_.count(total);
  whole_.count(total);
}

LOCKSTEP_INLINE const std::shared_ptr<Storage>& FlatGradients::destination() {
  if (!destination_) {
    const bool first = !any_where(states_, [](const State& state) { return state.holds_sum; });
    const bool in_place = first && policy_.writes_sum_directly(parts_.size());
    destination_ = in_place ? (chunk_sum_ ? chunk_sum_ : whole_).storage() : unreduced_;
    destination_->acquire();
  }
  return destination_;
}

LOCKSTEP_INLINE Address FlatGradients::sum_at(std::size_t index) const {
  return chunk_sum_ ? chunk_sum_.at(index - chunk_.begin) : whole_.at(index);
}

LOCKSTEP_INLINE void FlatGradients::each_window(
    Range range, bool reads, bool writes, FunctionRef<Range, std::byte*, PoolTask> visit) const {
  if (!range.empty()) {
    WindowedPass(range, {{.start = sum_at(range.begin), .reads = reads, .writes = writes}})
        .run_in_parallel("fold", 3, 0,
                         [&](Range part, std::span<std::byte* const> entries, PoolTask task) {
                           visit(part, entries[0], task);
                         });
  }
}

LOCKSTEP_INLINE void FlatGradients::add_squares(const std::byte* sum, std::size_t count,
                                                double factor, double clip, PoolTask task,
                                                ThreadSquares& squares) const {
  dispatch(policy_.compute, [&]<class T>(T) {
    if (type_ == dtype_of<T> && clip == 1) {
      kernels<T>().add_squares(reinterpret_cast<const T*>(sum), count, static_cast<T>(factor),
                               squares[task.thread]);
      return;
    }
    std::array<T, memory_window> mean;
    scale_values(sum, type_, factor, mean.data(), dtype_of<T>, count);
    kernels<T>().add_squares(mean.data(), count, static_cast<T>(clip), squares[task.thread]);
  });
}

}  // namespace lockstep::detail
