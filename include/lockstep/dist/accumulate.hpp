#pragma once

// A step's micro-batches are cut without regard to the world size W. Round k gives number k * W + r
// to rank r, and gradients are added in the order of those numbers. That is why any W, or a single
// thread, gives the same bits.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/dist/micro_batch.hpp"
#include "lockstep/dist/take_over.hpp"
#include "lockstep/nn/evaluating.hpp"
#include "lockstep/optim/groups.hpp"

namespace lockstep {

/// Returns one micro-batch's mean loss.
using LossFunction = std::function<Tensor(const MicroBatch&)>;

namespace detail {

class Rounds {
 public:
  Rounds(const std::vector<Parameter>& parameters, const std::vector<MicroBatch>& parts,
         const LossFunction& loss)
      : parameters_(parameters),
        parts_(parts),
        loss_(loss),
        engine_(engine_of(parameters)),
        world_(engine_ ? engine_->group().size() : 1) {
    std::string lines;
    for (std::size_t index = 0; index < parts.size(); ++index) {
      const MicroBatch& part = parts[index];
      const std::string line = "micro-batch " + std::to_string(index) + ": samples " +
                               std::to_string(part.begin) + " to " + std::to_string(part.end) +
                               ", weight " + shortest(part.weight);
      if (part.end < part.begin || !(part.weight >= 0) || std::isinf(part.weight)) {
        fail(line, ". The samples must be in order, and the weight finite and not negative");
      }
      lines += line + "\n";
      total_ += part.weight;
      end_ = part.weight > 0 ? index + 1 : end_;
    }
    if (engine_) {
      engine_->channel().post([lines](Group& group, Where where) {
        group.agree_on("the step's micro-batches", lines, where);
      });
    }
  }

  double train() {
    for (const Parameter& parameter : parameters_) {
      parameter.zero_grad();
    }
    if (engine_ && total_ > 0) {
      engine_->open_gradients(total_);
    }
    run(true);
    ++context().random.step;
    if (engine_) {
      engine_->finish_gradients();
    } else {
      average_alone();
    }
    return mean_loss();
  }

  double evaluate() {
    const NoGrad no_grad;
    run(false);
    return mean_loss();
  }

 private:
  bool busy(std::size_t index) const { return index < end_ && parts_[index].weight > 0; }

  void run(bool training) {
    const std::size_t rank = engine_ ? engine_->group().rank() : 0;
    std::size_t ever_senders = 0;
    for (std::size_t first = 0; first < end_; first += world_) {
      Round round{.senders = 0, .last = first + world_ >= end_};
      std::size_t busy_ranks = 0;
      for (std::size_t peer = 0; peer < world_; ++peer) {
        busy_ranks += busy(first + peer) ? 1 : 0;
        round.senders = busy(first + peer) ? peer + 1 : round.senders;
      }
      ever_senders = std::max(ever_senders, round.senders);
      if (engine_ && engine_->policy().options.no_sync) {
        round.senders = ever_senders;
      }
      if (busy_ranks > 0) {
        take_part(first + rank, training ? std::optional(round) : std::nullopt,
                  busy_ranks < world_);
      }
    }
  }

  void take_part(std::size_t index, const std::optional<Round>& round, bool any_idle) {
    if (!busy(index)) {
      engine_->follow_round(round);
      return;
    }
    const MicroBatch& part = parts_[index];
    const Override samples(context().samples, Range{part.begin, part.end});
    const Override number(context().micro_batch, index);
    const Override site(context().random.site, std::uint64_t{0});
    Tensor loss;
    const auto forward = [&] {
      const Timed timed(Activity::compute, "forward");
      loss = loss_(part);
      losses_.add(part.weight * loss.item());
    };
    const auto backward = [&] {
      if (round && loss.requires_grad()) {
        loss.backward(part.weight);
      }
    };
    if (engine_) {
      engine_->run_round(round, any_idle, forward, backward);
    } else {
      forward();
      backward();
    }
  }

  void average_alone() const {
    for (const UnitSpec& unit : find_units(parameters_)) {  // Each parameter once.
      for (const Parameter& parameter : unit.parameters) {
        if (const Tensor sum = parameter.grad(); sum.defined()) {
          std::byte* values = Access::bytes(sum);
          scale_values(values, sum.dtype(), 1 / total_, values, sum.dtype(), sum.numel());
        }
      }
    }
  }

  double mean_loss() {
    if (engine_) {
      engine_->channel().finish_posted();
      engine_->group().all_reduce_control(losses_.words(), Op::sum, "the mean loss", caller());
    }
    return total_ > 0 ? losses_.value() / total_ : 0;
  }

  const std::vector<Parameter>& parameters_;
  const std::vector<MicroBatch>& parts_;
  const LossFunction& loss_;
  std::shared_ptr<Engine> engine_;
  std::size_t world_;
  double total_ = 0;
  std::size_t end_ = 0;  // Just past the last micro-batch that weighs anything.
  ExactSum losses_;
};

}  // namespace detail

/// Sets the gradients to those of the weighted mean loss over `micro_batches`, and returns that
/// loss. It stands for `gather`, `zero_grad`, forward, `backward` and `sync_grads`. Under DDP or
/// ZeRO every rank passes the whole list, and `loss` is called for the rank's own share.
inline double accumulate(const std::vector<Parameter>& parameters,
                         const std::vector<MicroBatch>& micro_batches, const LossFunction& loss,
                         detail::Where where = {}) {
  const detail::Caller caller(where);
  return detail::Rounds(parameters, micro_batches, loss).train();
}

inline double accumulate(const Module& model, const std::vector<MicroBatch>& micro_batches,
                         const LossFunction& loss, detail::Where where = {}) {
  return accumulate(model.parameters(), micro_batches, loss, where);
}

/// The same mean, in eval mode and with no gradients. `loss` may return any scalar, say an
/// accuracy.
inline double evaluate(Module& model, const std::vector<MicroBatch>& micro_batches,
                       const LossFunction& loss, detail::Where where = {}) {
  const detail::Caller caller(where);
  const detail::Evaluating mode(model);
  return detail::Rounds(model.parameters(), micro_batches, loss).evaluate();
}

}  // namespace lockstep
