#pragma once

// One step's forward and backward passes, on one thread or on many ranks.
//
// The batch is split into micro-batches in a way that does not depend on the world size W. They run
// in rounds: in round k, rank r runs micro-batch k * W + r, or is idle if there is none. Gradients
// are added in micro-batch order, so any W, or a single thread, gives the same bits.
//
// A pipeline stage runs enough forward passes ahead to fill the stages after it, and from then on
// one forward and one backward pass in turn (1F1B). Backward passes still run in micro-batch order,
// so the bits do not change.
//
// With islands, a team of ranks runs such rounds over the micro-batches of one island at a time.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "lockstep/dist/detail/step_models.hpp"
#include "lockstep/dist/micro_batch.hpp"
#include "lockstep/nn/side_loss.hpp"
#include "lockstep/optim/groups.hpp"

namespace lockstep::detail {

/// Averages gradients when nothing is sharded: backward adds up each micro-batch's gradient times
/// its weight, and this divides the sum by the total weight.
class LocalMean {
 public:
  explicit LocalMean(double total_weight) : total_weight_(total_weight) {}

  /// Call before each backward pass. A gradient left from before the step is multiplied by the
  /// total weight, so that `divide` restores it.
  void include(const BackwardPass& pass) {
    for (const std::shared_ptr<Node>& node : pass.leaves()) {
      if (!node->leaf->place && leaves_.insert(node).second) {
        Placement::scale_in_place(node->leaf->gradient, total_weight_);
      }
    }
  }

  void divide() const {
    for (const std::shared_ptr<Node>& node : leaves_) {
      Placement::scale_in_place(node->leaf->gradient, 1 / total_weight_);
    }
  }

 private:
  double total_weight_;
  std::unordered_set<std::shared_ptr<Node>> leaves_;
};

class Step {
 public:
  using Loss = std::function<Tensor(const MicroBatch&)>;

  Step(const std::vector<Parameter>& parameters, const std::vector<MicroBatch>& parts,
       const Loss& loss, bool training)
      : parameters_(parameters),
        parts_(parts),
        loss_(loss),
        training_(training),
        models_(parameters),
        total_weight_(checked_total(parts)),
        local_mean_(total_weight_) {}

  /// The ZeRO paper's step, up to the update. Returns the weighted mean loss.
  double run() {
    models_.begin_step(describe_parts(), training_);
    const Override queue(buffer_queue(), BufferQueue{.updates = {}, .in_step = true});
    if (training_) {
      for (const Parameter& parameter : parameters_) {
        parameter.zero_grad();
      }
    }
    if (IslandHooks* islands = models_.islands()) {
      islands->run(models_.all(), parts_, training_,
                   [&](const Share& share) { run_rounds(share); });
    } else {
      run_rounds({all_ranks(parts_.size()), total_weight_, true});
    }
    // Each rank now has its shard of the summed gradients, which is all that its update needs.
    if (training_) {
      models_.finish_gradients();
      local_mean_.divide();
    }
    models_.apply_buffer_updates();
    const double mean = mean_loss();
    context().random.step += training_ ? 1 : 0;
    return mean;
  }

 private:
  /// A forward pass that is waiting for its backward pass. An idle rank's has no loss.
  struct Pass {
    std::size_t first = 0;  ///< The first turn of its round.
    Range nodes{};
    Tensor root{};                 ///< Where backward starts.
    std::vector<double> values{};  ///< Of the loss and the side losses.
  };

  void run_rounds(const Share& share) {
    share_ = &share;
    const std::size_t count = share.micro_batches.size();
    const std::size_t ahead = training_ && stage_ != nullptr ? stage_->ahead() : 0;
    std::deque<Pass> in_flight;
    for (std::size_t first = 0; first < count || !in_flight.empty(); first += models_.world()) {
      // Each unit's weights are all-gathered just before its layer runs, and freed after.
      if (first < count) {
        in_flight.push_back(forward(first));
      }
      if (first < count && in_flight.size() <= ahead) {
        continue;
      }
      // In backward they are all-gathered again, and each complete bucket of gradients is
      // reduce-scattered.
      if (training_) {
        backward(in_flight.front());
      }
      models_.end_round(in_flight.front().nodes);
      in_flight.pop_front();
    }
  }

  /// Of the micro-batch whose `turn` it is in the share that is being run.
  std::size_t number_of(std::size_t turn) const { return share_->micro_batches[turn]; }
  const MicroBatch& part_of(std::size_t turn) const { return parts_[number_of(turn)]; }

  static std::string describe_part(std::size_t index, const MicroBatch& part) {
    return "micro-batch " + std::to_string(index) + ": samples " + std::to_string(part.begin) +
           " to " + std::to_string(part.end) + ", weight " + shortest(part.weight);
  }

  static double checked_total(const std::vector<MicroBatch>& parts) {
    double total = 0;
    for (std::size_t index = 0; index < parts.size(); ++index) {
      const MicroBatch& part = parts[index];
      if (part.end < part.begin || !(part.weight >= 0) || std::isinf(part.weight)) {
        fail(describe_part(index, part),
             ". The samples must be in order, and the weight finite and not negative");
      }
      total += part.weight;
    }
    return total;
  }

  std::string describe_parts() const {
    std::string lines;
    const bool compared = models_.data_ranks() > 1 && !dry_run();
    for (std::size_t index = 0; compared && index < parts_.size(); ++index) {
      lines += describe_part(index, parts_[index]) + "\n";
    }
    return lines;
  }

  bool runs(std::size_t turn) const {
    return turn < share_->micro_batches.size() && part_of(turn).weight > 0;
  }

  /// The ranks that have something to run in the round that starts with the turn `first`.
  std::vector<std::size_t> busy_ranks(std::size_t first) const {
    std::vector<std::size_t> ranks;
    for (std::size_t rank = 0; rank < models_.world(); ++rank) {
      if (runs(first + rank)) {
        ranks.push_back(rank);
      }
    }
    return ranks;
  }

  Pass forward(std::size_t first) {
    const std::size_t mine = first + models_.rank();
    const std::vector<std::size_t> busy = busy_ranks(first);
    Pass pass{first, {graph().next_number, graph().next_number}};
    const auto work = [&] { run_loss(number_of(mine), pass); };
    const bool at_once = !models_.takes_turns();
    if (at_once) {
      models_.run_on(busy, work);
    }
    if (!at_once || models_.notice_written_buffers()) {
      // Forward writes to a buffer, so the ranks run one at a time, each starting from the buffers
      // that the previous rank left. If they have just run together and only now found the write,
      // the first rank's pass is valid, and the others run theirs again.
      if (at_once && runs(mine) && models_.rank() != busy.front()) {
        pass.root = {};
        models_.forget_pass(pass.nodes.begin, number_of(mine));
      }
      for (const std::size_t rank : busy) {
        if (!at_once || rank != busy.front()) {
          models_.run_on({rank}, work);
        }
        models_.broadcast_buffers(rank, /*backward_to_come=*/runs(mine) && models_.rank() <= rank);
      }
    }
    for (const double value : pass.values) {
      losses_.add(part_of(mine).weight * value);
    }
    pass.nodes.end = graph().next_number;
    return pass;
  }

  /// Tells dropout which samples it is masking, for as long as it exists.
  struct Sampling {
    Sampling(std::size_t index, const MicroBatch& part)
        : samples(context().samples, {part.begin, part.end}),
          number(context().micro_batch, index) {}

    Override<Range> samples;
    Override<std::size_t> number;
    Override<std::uint64_t> site{context().random.site, 0};
    Override<LightFunction<std::uint64_t()>> pending_site{context().random.pending_site, nullptr};
  };

  void run_loss(std::size_t index, Pass& pass) {
    const Sampling sampling(index, parts_[index]);
    const std::list<CallBracket> roots = models_.enter_models();
    const Timed timed(Activity::compute, "forward");
    const auto terms = [&] { return terms_of(parts_[index]); };
    const std::vector<Tensor> counted = stage_ != nullptr ? stage_->forward(terms) : terms();
    pass.values.clear();
    for (const Tensor& term : counted) {
      pass.values.push_back(term.item());
    }
    pass.root = root_of(counted);
    drew_masks_ = drew_masks_ || context().random.site > 0;
  }

  /// The side losses, and then what the loss function returns.
  std::vector<Tensor> terms_of(const MicroBatch& part) const {
    std::vector<Tensor> terms;
    const Override collecting(side_losses(), &terms);
    const Tensor loss = loss_(part);
    if (loss.defined() && loss.numel() != 1) {
      fail("the loss function must return one number, the micro-batch's mean, but its shape is ",
           describe(loss.shape()));
    }
    terms.push_back(loss);
    return terms;
  }

  /// A scalar whose backward pass is that of the sum of `terms`. Its value is not computed, since
  /// the terms may differ in dtype.
  static Tensor root_of(const std::vector<Tensor>& terms) {
    if (terms.size() == 1) {
      return terms.front();
    }
    std::vector<std::pair<Shape, DType>> kinds;
    kinds.reserve(terms.size());
    for (const Tensor& term : terms) {
      kinds.emplace_back(term.shape(), term.dtype());
    }
    const auto seed = [kinds](const Tensor& weight, Gradients& to) {
      for (std::size_t term = 0; term < kinds.size(); ++term) {
        to.add(term, Tensor::full(kinds[term].first, weight.item(), kinds[term].second));
      }
    };
    return record(Tensor::zeros({}, DType::float64), terms, seed);
  }

  /// Whether any micro-batch is to be run from the turn `first` on.
  bool any_runs(std::size_t first) const {
    while (first < share_->micro_batches.size() && !runs(first)) {
      ++first;
    }
    return runs(first);
  }

  void backward(const Pass& pass) {
    const std::size_t mine = pass.first + models_.rank();
    const std::vector<std::size_t> busy = busy_ranks(pass.first);
    models_.run_on(busy, [&] {
      const Round round{.senders = busy.back() + 1,
                        .last = share_->ends_step && !any_runs(pass.first + models_.world()),
                        .total_weight = share_->total_weight};
      const Sampling sampling(number_of(mine), part_of(mine));
      const auto work = [&] { run_backward(pass.root, part_of(mine).weight, round); };
      if (stage_ == nullptr) {
        work();
        return;
      }
      models_.update_trainable();
      stage_->backward(work);
    });
  }

  void run_backward(const Tensor& loss, double weight, Round round) {
    if (!loss.requires_grad()) {
      models_.reduce_without_backward(round);
      return;
    }
    const Timed timed(Activity::compute, "backward");
    BackwardPass pass(loss, weight);
    pass.require_history();
    if (models_.alone()) {
      local_mean_.include(pass);
    }
    pass.run(models_.begin_round(pass, round));
  }

  double mean_loss() {
    models_.end_step(losses_, drew_masks_);
    return total_weight_ > 0 ? losses_.value() / total_weight_ : 0;
  }

  const std::vector<Parameter>& parameters_;
  const std::vector<MicroBatch>& parts_;
  const Loss& loss_;
  bool training_;
  StepModels models_;
  StepStage* stage_ = models_.stage();
  double total_weight_;
  const Share* share_ = nullptr;
  LocalMean local_mean_;
  ExactSum losses_;
  bool drew_masks_ = false;
};

}  // namespace lockstep::detail
