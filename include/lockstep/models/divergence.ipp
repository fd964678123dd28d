#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/kernels/fold.hpp"
#include "lockstep/kernels/softmax.hpp"
#include "lockstep/models/divergence.hpp"
#include "lockstep/models/token_row_ops.hpp"

namespace lockstep {
namespace detail {

/// Collects the gradients of an op that forms them during forward, until backward asks for them.
class EarlyGradients {
 public:
  explicit EarlyGradients(std::vector<Tensor> inputs) : inputs_(std::move(inputs)) {
    for (const Tensor& input : inputs_) {
      std::shared_ptr<Node> holder;
      if (graph().recording && input.requires_grad()) {
        holder = std::make_shared<Node>();
        holder->shape = input.shape();
        holder->dtype = input.dtype();
      }
      op_.inputs.push_back(holder);
    }
  }

  Gradients sums() { return Gradients(op_); }

  /// Records the scalar `value`, whose gradients are `factor` times the sums.
  Tensor record(const Tensor& value, double factor) {
    std::vector<Tensor> all;
    for (const std::shared_ptr<Node>& holder : op_.inputs) {
      all.push_back(holder ? std::exchange(holder->pending, {}) : Tensor());
    }
    return lockstep::record(value, inputs_, [all, factor](const Tensor& gradient, Gradients& to) {
      for (std::size_t input = 0; input < all.size(); ++input) {
        if (const Tensor& sum = all[input]; sum.defined()) {
          scale_values(Access::bytes(sum), sum.dtype(), gradient.item() * factor,
                       Access::bytes(sum), sum.dtype(), sum.numel());
          to.add(input, sum);
        } else {
          to.none(input);
        }
      }
    });
  }

 private:
  std::vector<Tensor> inputs_;
  Node op_;
};

class Divergence {
 public:
  Divergence(LanguageModel& student, LanguageModel& teacher, const Tensor& ids,
             const Tensor& targets, const Tensor& positions)
      : student_(student), teacher_(teacher), ids_(ids), targets_(targets), positions_(positions) {
    for (const LanguageModel* model : {&student, &teacher}) {
      if (model->head_slices_ || !model->pipeline_stage.expired()) {
        fail("teacher_loss needs both heads whole on one rank, so neither model may be split or ",
             "pipelined. Either may be sharded at any ZeRO stage");
      }
      positions.defined() ? LanguageModel::check_shape(ids) : model->check(ids, 0);
    }
    if (targets.shape() != ids.shape()) {
      fail("teacher_loss: the ids have shape ", describe(ids.shape()), ", but the targets have ",
           describe(targets.shape()));
    }
    const Tensor all =
        checked_indices("teacher_loss", "target", targets, student.vocabulary(), ignored_index);
    for (std::size_t token = 0; token < all.numel(); ++token) {
      if (const std::int32_t target = all.values<std::int32_t>()[token]; target != ignored_index) {
        counted_.push_back(static_cast<std::int32_t>(token));
        counted_targets_.push_back(target);
      }
    }
  }

  TeacherLoss run() {
    TeacherLoss result;
    result.divergence = student_.call([&] {
      const Tensor x = counted_states(student_);
      return student_.head_.call([&] {
        const Head own(student_, x);
        EarlyGradients gradients(student_.head_.operands().followed_by({x, own.trained.values}));
        const Sums sums = compare(own, gradients.sums());
        const double share = 1 / static_cast<double>(std::max<std::size_t>(counted_.size(), 1));
        result.cross_entropy = sums.cross_entropy * share;
        result.agreement = sums.agreement * share;
        return gradients.record(Tensor::full({}, sums.divergence * share, x.dtype()), share);
      });
    });
    return result;
  }

 private:
  struct Sums {
    double divergence = 0;
    double cross_entropy = 0;
    double agreement = 0;
  };

  /// A model's head, with its input `x`, [tokens, width].
  struct Head {
    Head(const LanguageModel& model, const Tensor& states)
        : x(states.detach()),
          map("teacher_loss", states, model.head_.operands()),
          trained(TokenLogits::of(states, model.head_rows_)),
          cap(model.logit_cap_),
          stride(HeadShape{.vocabulary = map.outputs()}.stride()) {}

    /// Returns the map that backward must use.
    template <class T>
    Affine logits(Range tokens, T* out) const {
      const Affine block = map.for_block(tokens);
      block.forward<T>(tokens.size(), read<T>(x) + tokens.begin * x.size(1), {out, stride});
      trained.put<T>(tokens, {out, stride});
      return block;
    }

    Tensor x;
    Affine map;
    TokenLogits trained;
    SoftCap cap;
    std::size_t stride;
  };

  /// The head's input at the tokens that count.
  Tensor counted_states(LanguageModel& model) const {
    const Tensor all = model.hidden_states(ids_, model.places_of(ids_, targets_, positions_));
    return embedding(Tensor({counted_.size()}, counted_),
                     reshape(all, {ids_.numel(), all.size(-1)}));
  }

  /// Under stage 3 each rank must call the same layers, so one call of each head spans all blocks.
  Sums compare(const Head& own, Gradients gradients) const {
    const NoGrad no_grad;
    Sums sums;
    teacher_.call([&] {
      const Tensor x = counted_states(teacher_);
      require_alike("teacher_loss", own.x, x);
      return teacher_.head_.call([&] {
        sums = dispatch(x.dtype(), [&]<class T>(T) {
          return compare_blocks<T>(own, Head(teacher_, x), gradients);
        });
        return x.detach();
      });
    });
    return sums;
  }

  template <class T>
  Sums compare_blocks(const Head& own, const Head& theirs, Gradients& gradients) const {
    constexpr std::size_t of_rows = Affine::first_input + 1;
    const std::size_t tokens = counted_.size();
    const std::size_t width = own.x.size(1);
    const std::size_t most = std::clamp<std::size_t>((std::size_t{1} << 23U) / own.stride, 64, 256);
    const std::size_t block = tokens == 0 ? 1 : ceil_div(tokens, ceil_div(tokens, most));
    const Scratch<T> logits(block * own.stride);
    const Scratch<T> goals(block * theirs.stride);
    const GradientOut<T> input_grad = gradient_out<T>(gradients, Affine::first_input);
    const Tensor rows_grad = gradients.wanted(of_rows) ? gradients.sink(of_rows).tensor : Tensor();
    std::vector<Sums> each(tokens);
    for_each_window({0, tokens}, block, [&](Range rows) {
      const Affine map = own.logits<T>(rows, logits.data());
      theirs.logits<T>(rows, goals.data());
      parallel_ranges("divergence", rows.size(), 12 * own.stride, [&](Range part) {
        std::vector<T> spare(2 * std::max(own.stride, theirs.stride));
        for (std::size_t row = part.begin; row < part.end; ++row) {
          each[rows.begin + row] = compare_row<T>(
              own, logits.data() + row * own.stride, theirs, goals.data() + row * theirs.stride,
              static_cast<std::size_t>(counted_targets_[rows.begin + row]), spare);
        }
      });
      if (rows_grad.defined()) {
        own.trained.take<T>(rows, {logits.data(), own.stride}, rows_grad);
      }
      const std::size_t first = rows.begin * width;
      map.backward<T>(rows.size(), {logits.data(), own.stride}, read<T>(own.x) + first,
                      {input_grad.wanted() ? input_grad.data + first : nullptr, false}, gradients,
                      1);
    });
    Sums total;
    for (const Sums& token : each) {
      total.divergence += token.divergence;
      total.cross_entropy += token.cross_entropy;
      total.agreement += token.agreement;
    }
    return total;
  }

  /// With p for the teacher's distribution and q for the student's, the divergence is the sum of
  /// p (log p - log q). Its gradient, q - p, takes the place of the student's `logits`.
  template <class T>
  static Sums compare_row(const Head& own, T* logits, const Head& theirs, T* goals,
                          std::size_t target, std::vector<T>& spare) {
    const std::size_t all = own.map.outputs();
    const std::size_t shared = std::min(all, theirs.map.outputs());
    T* const p = spare.data();
    T* const slopes = p + spare.size() / 2;
    if (theirs.cap.apply != nullptr) {
      theirs.cap.apply(theirs.cap.limit, dtype_of<T>, shared, goals, slopes);
    }
    if (own.cap.apply != nullptr) {
      own.cap.apply(own.cap.limit, dtype_of<T>, all, logits, slopes);
    }
    const bool agree = std::max_element(logits, logits + all) - logits ==
                       std::max_element(goals, goals + shared) - goals;
    const auto& on = kernels<T>();
    const FunctionKernels<T, Function::exp> exp;
    on.softmax(/*logarithm=*/true, 1, shared, goals, goals);
    on.softmax(/*logarithm=*/true, 1, all, logits, logits);
    const double cross_entropy = -logits[target];
    exp.apply({}, 0, shared, goals, p);
    on.combine(Arithmetic::subtract, shared, {goals}, {logits}, goals);
    on.combine(Arithmetic::multiply, shared, {goals}, {p}, goals);
    exp.apply({}, 0, all, logits, logits);
    on.combine(Arithmetic::subtract, shared, {logits}, {p}, logits);
    if (own.cap.apply != nullptr) {
      on.combine(Arithmetic::multiply, all, {logits}, {slopes}, logits);
    }
    return {on.sum(goals, shared), cross_entropy, agree ? 1.0 : 0.0};
  }

  LanguageModel& student_;
  LanguageModel& teacher_;
  const Tensor& ids_;
  const Tensor& targets_;
  const Tensor& positions_;
  std::vector<std::int32_t> counted_;  // Of the tokens, over all rows.
  std::vector<std::int32_t> counted_targets_;
};

}  // namespace detail

LOCKSTEP_INLINE TeacherLoss teacher_loss(LanguageModel& student, LanguageModel& teacher,
                                         const Tensor& ids, const Tensor& targets,
                                         const Tensor& positions) {
  return detail::Divergence(student, teacher, ids, targets, positions).run();
}

}  // namespace lockstep
