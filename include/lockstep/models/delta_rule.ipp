#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/models/delta_rule.hpp"
#include "lockstep/models/lineage.hpp"

namespace lockstep::detail {

/// Consecutive tokens, each the child of the one before. Only the last may have other children.
struct DeltaSpan {
  Range tokens;
  std::size_t parent = never;  ///< The span whose last state it starts from.
};

/// `family` is [tokens, 2]: each token's parent, and itself.
inline std::vector<DeltaSpan> delta_spans(const Tensor& family, std::size_t longest) {
  const std::int32_t* const pairs = read<std::int32_t>(family);
  const std::size_t tokens = family.size(0);
  const auto parent_of = [&](std::size_t token) {
    return pairs[2 * token] < 0 ? never : static_cast<std::size_t>(pairs[2 * token]);
  };
  std::vector<bool> forks(tokens);
  // Real rows have few, whatever the positions that stand for them in a plan.
  for (std::size_t token = 0; token < tokens && !dry_run(); ++token) {
    if (parent_of(token) != never && parent_of(token) + 1 != token) {
      forks[parent_of(token)] = true;
    }
  }
  std::vector<DeltaSpan> spans;
  std::vector<std::size_t> span_of(tokens);
  for (std::size_t token = 0; token < tokens; ++token) {
    const std::size_t parent = parent_of(token);
    if (parent == never || forks[parent] || spans.back().tokens.size() == longest) {
      spans.push_back({{token, token}, parent == never ? never : span_of[parent]});
    }
    ++spans.back().tokens.end;
    span_of[token] = spans.size() - 1;
  }
  return spans;
}

template <class T>
class DeltaRule {
 public:
  DeltaRule(const DeltaInputs& inputs, std::size_t key_heads)
      : key_heads_(key_heads),
        heads_(inputs.betas.size(2)),
        key_width_(inputs.keys.size(2) / key_heads),
        width_(inputs.values.size(2) / heads_),
        queries_(read<T>(inputs.queries)),
        keys_(read<T>(inputs.keys)),
        values_(read<T>(inputs.values)),
        decays_(read<T>(inputs.decays)),
        betas_(read<T>(inputs.betas)) {}

  void forward(const std::vector<DeltaSpan>& spans, T* output) const {
    const std::size_t scratch = spans.size() * state_size() + vectors_size();
    parallel_for({"delta rule", heads_, cost(spans.back().tokens.end), scratch * sizeof(T)},
                 [&](PoolTask task) {
                   T* const ends = task.scratch<T>();
                   run_spans(spans, task.index, ends, ends + spans.size() * state_size(), output);
                 });
  }

  /// The inputs but the queries have a row for each slot. A run that has no state yet first goes
  /// through its prefix again.
  void continue_runs(const Lineage& lineage, T* output) const {
    const std::vector<CachedRun>& runs = *lineage.runs();
    std::vector<Tensor> states = lineage.take_states();
    std::vector<std::pair<T*, std::size_t>> starts;  // By run: its state, and the tokens in that.
    for (std::size_t run = 0; run < runs.size(); ++run) {
      const bool known = states[run].defined();
      states[run] = known ? states[run] : Tensor::zeros({heads_ * state_size()}, dtype_of<T>);
      starts.emplace_back(write<T>(states[run]),
                          known ? runs[run].slots.size() - runs[run].tokens.size() : 0);
    }
    const Work work{"delta rule", runs.size() * heads_, cost(runs.back().tokens.end),
                    vectors_size() * sizeof(T)};
    parallel_for(work, [&](PoolTask task) {
      const CachedRun& run = runs[task.index / heads_];
      const std::size_t head = task.index % heads_;
      const auto [all, known] = starts[task.index / heads_];
      T* const state = all + head * state_size();
      for (std::size_t left = run.slots.size() - known; left > 0; --left) {
        const std::size_t token = run.tokens.end - std::min(left, run.tokens.size());
        advance(step_of(run.slots[run.slots.size() - left], token, head, task.scratch<T>()), state,
                state, output + (token * heads_ + head) * width_);
      }
    });
    lineage.keep_states(states);
  }

  /// Keeps a state for each span, and computes those within a span again. `to` is in the order of
  /// `DeltaInputs`, and its first two start as zeros.
  void backward(const std::vector<DeltaSpan>& spans, const T* output_grad,
                const std::array<T*, 5>& to) const {
    const std::size_t all_spans = spans.size() * state_size();
    const std::size_t scratch =
        2 * all_spans + (longest_span + 1) * (state_size() + vectors_size()) + 4 * padded();
    const Work work{"delta rule backward", key_heads_, 4 * cost(spans.back().tokens.end),
                    scratch * sizeof(T)};
    parallel_for(work, [&](PoolTask task) {
      T* const ends = task.scratch<T>();
      T* const end_grads = ends + all_spans;
      T* const spare = end_grads + all_spans;
      const std::size_t group = heads_ / key_heads_;
      for (std::size_t head = task.index * group; head < (task.index + 1) * group; ++head) {
        run_spans(spans, head, ends, spare, nullptr);
        std::fill_n(end_grads, all_spans, 0);
        for (std::size_t index = spans.size(); index-- > 0;) {
          T* const state_grad = end_grads + index * state_size();
          start(spans[index], ends, spare);
          back_through(spans[index].tokens, head, spare, state_grad, output_grad, to);
          if (spans[index].parent != never) {
            T* const sum = end_grads + spans[index].parent * state_size();
            kernels<T>().combine(Arithmetic::add, state_size(), {sum}, {state_grad}, sum);
          }
        }
      }
    });
  }

  static constexpr std::size_t longest_span = 12;  // Its states fit in a core's own cache.

 private:
  std::size_t padded() const { return round_up(width_, delta_block); }
  std::size_t state_size() const { return key_width_ * padded(); }
  std::size_t vectors_size() const { return 3 * padded(); }
  std::size_t cost(std::size_t tokens) const { return tokens * heads_ * state_size() / 4; }

  std::size_t key_place(std::size_t row, std::size_t head) const {
    return (row * key_heads_ + head / (heads_ / key_heads_)) * key_width_;
  }

  void pad(const T* from, T* to) const {
    std::fill(std::copy_n(from, width_, to), to + padded(), 0);
  }

  /// `row` is that of the keys and values, and `token` that of the queries.
  DeltaStep<T> step_of(std::size_t row, std::size_t token, std::size_t head, T* vectors) const {
    pad(values_ + (row * heads_ + head) * width_, vectors);
    return {.keys = key_width_,
            .padded = padded(),
            .query = queries_ + key_place(token, head),
            .key = keys_ + key_place(row, head),
            .value = vectors,
            .decay = decays_[row * heads_ + head],
            .beta = betas_[row * heads_ + head],
            .recalled = vectors + padded(),
            .output = vectors + 2 * padded()};
  }

  DeltaStep<T> advance(DeltaStep<T> step, const T* before, T* after, T* output) const {
    step.before = before;
    step.after = after;
    kernels<T>().delta_step(step);
    if (output != nullptr) {
      std::copy_n(step.output, width_, output);
    }
    return step;
  }

  void start(const DeltaSpan& span, const T* ends, T* state) const {
    if (span.parent == never) {
      std::fill_n(state, state_size(), 0);
    } else {
      std::copy_n(ends + span.parent * state_size(), state_size(), state);
    }
  }

  /// Leaves each span's last state in `ends`.
  void run_spans(const std::vector<DeltaSpan>& spans, std::size_t head, T* ends, T* vectors,
                 T* output) const {
    T* state = ends;
    for (const DeltaSpan& span : spans) {
      start(span, ends, state);
      for (std::size_t token = span.tokens.begin; token < span.tokens.end; ++token) {
        advance(step_of(token, token, head, vectors), state, state,
                output != nullptr ? output + (token * heads_ + head) * width_ : nullptr);
      }
      state += state_size();
    }
  }

  /// `spare` starts with the state before the `tokens`.
  void back_through(Range tokens, std::size_t head, T* spare, T* state_grad, const T* output_grad,
                    const std::array<T*, 5>& to) const {
    const std::size_t stride = state_size() + vectors_size();
    std::array<DeltaStep<T>, longest_span> steps;
    for (std::size_t index = 0; index < tokens.size(); ++index) {
      T* const before = spare + index * stride;
      const std::size_t token = tokens.begin + index;
      steps[index] = advance(step_of(token, token, head, before + state_size()), before,
                             before + stride, nullptr);
    }
    T* const vectors = spare + (longest_span + 1) * stride;
    for (std::size_t index = tokens.size(); index-- > 0;) {
      const std::size_t token = tokens.begin + index;
      const std::size_t place = token * heads_ + head;
      pad(output_grad + place * width_, vectors);
      kernels<T>().delta_step_backward(steps[index], {.output = vectors,
                                                      .state = state_grad,
                                                      .query = to[0] + key_place(token, head),
                                                      .key = to[1] + key_place(token, head),
                                                      .value = vectors + padded(),
                                                      .decay = to[3] + place,
                                                      .beta = to[4] + place,
                                                      .spare = vectors + 2 * padded()});
      std::copy_n(vectors + padded(), width_, to[2] + place * width_);
    }
  }

  std::size_t key_heads_;
  std::size_t heads_;  // Of the values.
  std::size_t key_width_;
  std::size_t width_;  // Of a head's values.
  const T* queries_;
  const T* keys_;
  const T* values_;
  const T* decays_;
  const T* betas_;
};

LOCKSTEP_INLINE Tensor delta_rule(const DeltaInputs& inputs, std::size_t key_heads,
                                  const TokenPlaces& places) {
  const Lineage lineage(places, inputs.values);
  const DeltaInputs held{inputs.queries.detach(), lineage.remember(inputs.keys).detach(),
                         lineage.remember(inputs.values).detach(),
                         lineage.remember(inputs.decays).detach(),
                         lineage.remember(inputs.betas).detach()};
  const Tensor family = lineage.ancestors(2);
  Tensor output = empty_like(inputs.values);
  if (output.numel() == 0) {
    return output;
  }
  dispatch(output.dtype(), [&]<class T>(T) {
    const DeltaRule<T> rule(held, key_heads);
    if (lineage.runs() != nullptr) {
      rule.continue_runs(lineage, write<T>(output));
    } else {
      rule.forward(delta_spans(family, never), write<T>(output));
    }
  });
  const auto backward = [held, key_heads, family](const Tensor& gradient, Gradients& to) {
    const std::array results{Tensor::zeros(held.keys.shape(), gradient.dtype()),
                             Tensor::zeros(held.keys.shape(), gradient.dtype()),
                             empty_like(held.values), empty_like(held.decays),
                             empty_like(held.betas)};
    dispatch(gradient.dtype(), [&]<class T>(T) {
      DeltaRule<T>(held, key_heads)
          .backward(delta_spans(family, DeltaRule<T>::longest_span), read<T>(gradient),
                    {write<T>(results[0]), write<T>(results[1]), write<T>(results[2]),
                     write<T>(results[3]), write<T>(results[4])});
    });
    for (std::size_t input = 0; input < results.size(); ++input) {
      to.add(input, results[input]);
    }
  };
  return record(output, {inputs.queries, inputs.keys, inputs.values, inputs.decays, inputs.betas},
                backward);
}

}  // namespace lockstep::detail
