#pragma once

// The sharded models that take part in one step. The step's own models are those whose parameters
// were passed to `accumulate` or `evaluate`. The loss function may also call any other model of
// their group, such as a teacher or a critic. Without sharding the list is empty, and the step is a
// plain loop on one thread.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/core/light/vector.hpp"
#include "lockstep/dist/detail/registry.hpp"

namespace lockstep::detail {

class StepModels {
 public:
  using Models = std::vector<std::shared_ptr<ShardState>>;

  explicit StepModels(const std::vector<Parameter>& parameters) {
    const Parameter* unsharded = nullptr;
    for (const Parameter& parameter : parameters) {
      const std::shared_ptr<ShardState> model = shard_state_of(parameter);
      if (!model) {
        unsharded = parameter.frozen() ? unsharded : &parameter;
      } else if (!is_own(model)) {
        if (!alone() && &model->groups().all_data() != &groups().all_data()) {
          fail("parameter ", parameter.name(), " is sharded over other ranks than the rest");
        }
        own_.push_back(model);
      }
    }
    if (!alone() && unsharded != nullptr) {
      fail("parameter ", unsharded->name(), " is not sharded, as the others are, so its gradient ",
           "would not be averaged over the ranks. Shard it too, or freeze it");
    }
    all_ = alone() ? Models{} : Registry::of(*groups().all).models();
    std::erase_if(all_, [&](const auto& model) {
      return &model->groups().all_data() != &groups().all_data();
    });
    for (const auto& model : all_) {
      if (&model->group() != &group() ||
          model->policy().options.islands != own_.front()->policy().options.islands) {
        fail("models that are sharded over the same ranks must have the same islands");
      }
    }
    for (const auto& model : own_) {
      if (own_.size() > 1 && model->parts().stage() != nullptr) {
        fail("a step can train one pipelined model and no other. Join them in one Sequential");
      }
    }
  }

  /// Whether nothing that the step trains is sharded.
  bool alone() const { return own_.empty(); }
  /// The ranks that share a round: the data-parallel ones, or with islands this rank's team.
  std::size_t world() const { return alone() ? 1 : group().size(); }
  std::size_t rank() const { return alone() ? 0 : group().rank(); }
  /// The same over all teams.
  std::size_t data_ranks() const { return alone() ? 1 : groups().all_data().size(); }
  std::size_t data_rank() const { return alone() ? 0 : groups().all_data().rank(); }

  const Models& all() const { return all_; }
  /// Null without islands.
  IslandHooks* islands() const { return alone() ? nullptr : own_.front()->islands().get(); }

  /// Null unless the model is pipelined.
  StepStage* stage() const { return alone() ? nullptr : own_.front()->parts().stage(); }
  /// Gives every parameter that is not frozen a place for its gradient.
  void update_trainable() const { own_.front()->reducer().update_trainable(); }

  /// Finishes reducing the gradients of any earlier `backward`, and checks that all ranks have
  /// these micro-batches.
  void begin_step(std::string micro_batches, bool training) {
    training_ = training;
    for (const auto& model : all_) {
      // Drops earlier prefetches: idle ranks join only the all-gathers that start within the step.
      model->scheduler().clean_up();
      if (training && model->phase() == Phase::accumulating) {
        model->finish_gradients();
      }
      model->buffers().synchronise();
      takes_turns_ = takes_turns_ || (training && model->buffers().written_by_forward());
    }
    if (!alone()) {
      own_.front()->channel().post([lines = std::move(micro_batches) + describe_modes(),
                                    all = groups().all](Group& /*data*/, Where where) {
        all->agree_on("the step's micro-batches and modes", lines, where);
      });
    }
  }

  /// Runs `work` on the `busy` ranks, while the others take part in the collectives that it makes.
  void run_on(const std::vector<std::size_t>& busy, const std::function<void()>& work) const {
    if (std::find(busy.begin(), busy.end(), rank()) != busy.end()) {
      run_busy(work, busy.size() < world());
    } else if (!busy.empty()) {
      run_idle();
    }
  }

  /// Unshards the root unit of each of the step's own models, until the result is destroyed.
  std::list<CallBracket> enter_models() const {
    std::list<CallBracket> calls;
    for (const auto& model : own_) {
      calls.emplace_back(model->root_hook());
    }
    return calls;
  }

  /// Begins `round` in the step's own models, and in each other that `pass` goes through. Returns
  /// the observers of the pass.
  LightVector<std::shared_ptr<Observer>> begin_round(const BackwardPass& pass, Round round) const {
    LightVector<std::shared_ptr<Observer>> following;
    for (const std::weak_ptr<Observer>& entry : graph().observers) {
      std::shared_ptr<Observer> observer = entry.lock();
      const auto model = std::find_if(all_.begin(), all_.end(), [&](const auto& candidate) {
        return &candidate->scheduler() == observer.get();
      });
      if (model == all_.end()) {
        if (observer && observer->begin_backward(pass.numbers())) {
          following.push_back(std::move(observer));
        }
      } else if ((*model)->scheduler().load_calls(pass.numbers()) || is_own(*model)) {
        (*model)->scheduler().begin_round(round);
        following.push_back(std::move(observer));
      }
    }
    mark_unaveraged(pass, round.total_weight);
    return following;
  }

  /// For a loss that depends on no parameter.
  void reduce_without_backward(Round round) const {
    for (const auto& model : own_) {
      model->scheduler().reduce_without_backward(round);
    }
  }

  /// Whether forward writes to buffers, so that the ranks must run it one after the other.
  bool takes_turns() const { return takes_turns_; }

  /// Call after a forward pass that all ranks ran at once. Returns whether it wrote to any buffer.
  bool notice_written_buffers() {
    for (const auto& model : all_) {
      if (islands() == nullptr && !model->buffers().written().empty()) {
        if (stage() != nullptr) {
          fail("forward writes to a buffer, which a pipeline with data-parallel ranks cannot pass ",
               "on between micro-batches. Change it with update_buffer");
        }
        takes_turns_ = true;
        model->buffers().written_by_forward() |= training_;
      }
    }
    return takes_turns_;
  }

  /// Gives all ranks the buffers as rank `from`'s forward pass left them. A rank whose backward
  /// pass is still to come keeps its own until `end_round`.
  void broadcast_buffers(std::size_t from, bool backward_to_come) const {
    for (const auto& model : all_) {
      model->buffers().fetch_written(from);
      if (!backward_to_come) {
        model->buffers().accept();
      }
    }
  }

  /// Undoes the bookkeeping of a forward pass that is to be run again.
  void forget_pass(std::size_t first_node, std::size_t micro_batch) const {
    for (const auto& model : all_) {
      model->scheduler().log().forget({first_node, never});
    }
    buffer_queue().updates.erase_if(
        [&](const BufferUpdate& update) { return update.micro_batch == micro_batch; });
  }

  void end_round(Range nodes) const {
    for (const auto& model : all_) {
      model->scheduler().log().forget(nodes);
      if (islands() == nullptr) {  // They look for written buffers once, after all their rounds.
        model->buffers().settle();
      }
    }
  }

  void finish_gradients() const {
    for (const auto& model : all_) {
      if (model->phase() == Phase::accumulating) {
        model->finish_gradients();
      }
    }
  }

  /// Applies the step's calls of `update_buffer`. A sharded model gets those of all ranks.
  void apply_buffer_updates() const {
    for (const auto& model : all_) {
      model->synchronise_buffers();
    }
    for (const BufferUpdate& update : std::exchange(buffer_queue().updates, {})) {
      update.apply();
    }
  }

  /// Adds up the ranks' `losses`. If any rank `drew_masks`, all must have had the same seed.
  void end_step(ExactSum& losses, bool drew_masks) const {
    if (alone()) {
      return;
    }
    for (const auto& model : all_) {
      model->channel().finish_posted();
    }
    std::vector<std::int64_t> words(losses.words().begin(), losses.words().end());
    words.push_back(drew_masks ? 1 : 0);
    groups().all_data().all_reduce_control(words, Op::sum, "the mean loss", caller());
    if (stage() != nullptr) {
      stage()->end_step(words);
    }
    std::copy(words.begin(), words.end() - 1, losses.words().begin());
    if (words.back() != 0) {
      const RandomState& random = context().random;
      groups().all->agree_on(
          "dropout's seed (call manual_seed alike on all ranks, or before sharding)",
          "seed " + std::to_string(random.seed) + ", step " + std::to_string(random.step),
          caller());
    }
  }

 private:
  Group& group() const { return own_.front()->group(); }
  const MeshGroups& groups() const { return own_.front()->groups(); }

  bool is_own(const std::shared_ptr<ShardState>& model) const {
    return std::find(own_.begin(), own_.end(), model) != own_.end();
  }

  /// Marks the gradients that this step cannot average: unsharded ones in a sharded step, and
  /// sharded ones in an unsharded step. They may belong to an unfrozen teacher, so it is an error
  /// only if an optimizer uses them.
  void mark_unaveraged(const BackwardPass& pass, double total_weight) const {
    const bool sum_is_mean = data_ranks() == 1 && total_weight == 1;
    for (const std::shared_ptr<Node>& node : pass.leaves()) {
      if (!sum_is_mean && static_cast<bool>(node->leaf->place) == alone()) {
        node->leaf->unaveraged = Version::now() + 1;
      }
    }
  }

  std::string describe_modes() const {
    std::string lines;
    for (const auto& model : all_) {
      for (const auto& [path, module] : model->modules()) {
        lines +=
            module->training() ? "" : (path.empty() ? "the model" : path) + " is in eval mode\n";
      }
    }
    return lines;
  }

  void run_busy(const std::function<void()>& work, bool any_idle) const {
    std::list<Override<bool>> leading;
    for (const auto& model : all_) {
      leading.emplace_back(model->channel().leading(), any_idle);
    }
    work();
    for (const auto& model : all_) {
      model->scheduler().clean_up();
    }
    if (!alone()) {
      own_.front()->channel().send({.kind = Command::Kind::done});
    }
  }

  void run_idle() const {
    Channel& channel = own_.front()->channel();
    for (Command command = channel.receive(); command.kind != Command::Kind::done;
         command = channel.receive()) {
      const auto model = std::find_if(all_.begin(), all_.end(), [&](const auto& candidate) {
        return candidate->channel().model() == command.model;
      });
      if (model == all_.end()) {
        fail("other ranks are calling sharded model ", command.model + 1, ", which rank ", rank(),
             " has destroyed. Keep it on every rank for as long as any uses it");
      }
      (*model)->run_command(command);
    }
  }

  Models own_;
  Models all_;  // Every model sharded over the same ranks, with `own_`.
  bool training_ = false;
  bool takes_turns_ = false;
};

}  // namespace lockstep::detail
