#pragma once

// One stage of a pipeline: receive, forward, send. Every stage runs the whole loss function, and
// the model's call gives each the last stage's result, but only the last stage's loss is trained.
// The order of the forward and backward passes is in dist/detail/step.hpp.
//
// A weight that several stages use is held by the first, and lent to the others. On one thread its
// last user starts a micro-batch's gradient, and earlier users add to that. So here the unfinished
// gradient travels back from user to user, and is added to in the same order.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <typeinfo>
#include <utility>
#include <vector>

#include "lockstep/autograd/history.hpp"
#include "lockstep/dist/detail/model_parts.hpp"
#include "lockstep/nn/chain.hpp"
#include "lockstep/nn/side_loss.hpp"
#include "lockstep/parallel/detail/kept_tensors.hpp"
#include "lockstep/parallel/detail/messages.hpp"
#include "lockstep/parallel/detail/partition.hpp"

namespace lockstep::detail {

class PipelineStage final : public Stage, public StepStage {
 public:
  PipelineStage(Group& group, const Partition& partition, ModelRank rank, std::size_t data_rank,
                std::size_t ahead)
      : Stage(partition.tied_head()),
        group_(group),
        links_(partition.links()[stage_]),
        data_rank_(data_rank),
        ahead_(ahead) {
    for (const Parameter& parameter : partition.parameters()) {
      const Holder& holder = partition.holder(parameter);
      dtype_ = parameter.dtype();
      if (holder.used_by(rank)) {
        const auto mine = std::find(holder.stages.begin(), holder.stages.end(), stage_);
        weights_.push_back({parameter, mine == holder.stages.begin() ? never : mine[-1],
                            mine + 1 == holder.stages.end() ? never : mine[1]});
      }
    }
  }

  std::size_t ahead() const override { return ahead_; }

  std::vector<Tensor> forward(const std::function<std::vector<Tensor>()>& loss) override {
    std::vector<Tensor> roots;
    const auto pass = passes_[context().micro_batch] = std::make_shared<Pass>(Pass{&roots});
    const Override running(pass_, pass);
    std::vector<Tensor> terms = loss();
    if (stage_ == last_) {
      return terms;
    }
    std::for_each(terms.begin(), terms.end(), [&](const Tensor& term) { check_unused(term); });
    results_->wait(ahead_ + 1);
    if (pass->head && stage_ == 0) {
      // Backward runs the newest node first, so the head's gradient comes before the embedding's.
      const auto redo = [head = pass->head](const Tensor&, Gradients&) {
        const HeadPass sent = std::exchange(*head, {});
        sent.redo(sent);
      };
      roots.push_back(with_backward(Tensor::zeros({}), redo));
    }
    return roots;
  }

  void backward(const std::function<void()>& run_backward) override {
    const std::shared_ptr<Pass> pass = passes_.extract(context().micro_batch).mapped();
    pass->kept.check(/*after_backward=*/false);
    receive_gradients(*pass);
    run_backward();
    pass->kept.check(/*after_backward=*/true);
    send_gradients(*pass);
  }

  void end_step(std::span<std::int64_t> sums) override {
    results_->wait(0);
    passes_.clear();
    group_.all_reduce_control(sums, Op::sum, "the mean loss", caller());
  }

  Tensor call(const std::function<Tensor()>& body, const std::optional<Shape>& shape) override {
    if (call_ != Progress::none) {
      return body();  // The model's own call, inside `forward_loss`.
    }
    if (!pass_ && !context().samples.empty()) {
      fail("a pipelined model was called in another model's step, whose stages are at different ",
           "micro-batches. Run it before the step, or do not shard it");
    }
    // Outside a step dropout is keyed by the rank, but all the stages work on one input.
    const Override same_masks(context().micro_batch, pass_ ? context().micro_batch : data_rank_);
    context().random.current_site();  // Counts the masks of any earlier call first.
    Tensor result = run_call(body);
    if (stage_ == last_) {
      results_->send(result);
    } else {
      result = pass_ && shape ? results_->promise(*shape, dtype_) : results_->receive();
    }
    const auto refuse = [](const Tensor& /*gradient*/, Gradients& /*inputs*/) {
      fail("a pipelined model is trained through accumulate, which schedules its backward passes");
    };
    return !pass_ && graph().recording ? with_backward(result, refuse) : result;
  }

  Tensor run(const Tensor& input, const Link& link, std::span<const Tensor> other_inputs) override {
    if (graph().intercept) {
      fail("a pipelined model cannot be recomputed as a whole. Call set_recompute on its layers");
    }
    // A micro-batch has one backward pass through the stages, that of its last call.
    if (call_ != Progress::called || (pass_ && pass_->recorded)) {
      fail("a pipelined model was called twice for micro-batch ", context().micro_batch,
           ". Join the inputs and call it once, or make the other calls first, under NoGrad");
    }
    call_ = Progress::running;
    if (pass_) {
      pass_->recorded = graph().recording;
    }
    // The last stage's tensors and side losses reach the loss as they do on one thread.
    const bool sends_on = stage_ != last_ && graph().recording;
    std::vector<std::weak_ptr<Node>> nodes;
    const Override watching(graph().recorded, sends_on ? &nodes : nullptr);
    const Override collecting(side_losses(), sends_on ? pass_->roots : side_losses());

    auto [hash, x] = receive_input(input, other_inputs);
    x = run_links(links_, std::move(x), link);
    if (stage_ == last_) {
      return x;
    }
    send_output(std::exchange(x, {}), hash);
    call_ = Progress::sent;
    if (sends_on) {
      pass_->kept.watch(nodes);
    }
    return {};
  }

  void send_back(std::shared_ptr<HeadPass> head) override { pass_->head = std::move(head); }

 private:
  /// What this stage keeps of one micro-batch, between its forward and backward passes.
  struct Pass {
    std::vector<Tensor>* roots;  ///< During forward: the scalars that backward will start from.
    bool recorded = false;       ///< Whether the model has been called with gradients.
    std::optional<Tensor> input_gradient{};   ///< Unset if none is to be sent back.
    std::optional<Tensor> output_gradient{};  ///< Unset if none is to be received.
    std::shared_ptr<HeadPass> head{};
    KeptTensors kept{};
  };

  /// How far a call of the model has come.
  enum class Progress : std::uint8_t { none, called, running, sent };

  struct Weight {
    Parameter parameter;
    std::size_t earlier;  ///< The nearest stages that use it too, or `never`.
    std::size_t later;
  };

  /// Runs `body`. On every stage but the last, the layers send their output on and return an
  /// undefined tensor, which `body` must return without using it.
  Tensor run_call(const std::function<Tensor()>& body) {
    constexpr const char* advice =
        "forward_loss on a pipeline needs a model whose forward returns its last layer's output "
        "as it is. Move what follows into a layer, or into the criterion";
    const Override calling(call_, Progress::called);
    const Override recording(graph().recording, graph().recording && pass_);
    try {
      if (Tensor result = body(); stage_ == last_ || !result.defined()) {
        return result;
      }
    } catch (const Error& error) {
      // An op that is given the undefined tensor throws a plain `Error`, but so do other failures.
      if (call_ != Progress::sent || typeid(error) != typeid(Error)) {
        throw;
      }
      fail(error.what(), "\nPipeline stage ", stage_,
           " had already sent its layers' output on. If ",
           "the error comes from using that output: ", advice);
    }
    fail(advice);
  }

  static std::uint64_t hash_of(const Tensor& x) {
    return !x.defined() || dry_run() ? 0
                                     : hash_text({reinterpret_cast<const char*>(Access::bytes(x)),
                                                  x.numel() * size_of(x.dtype())});
  }

  std::pair<std::uint64_t, Tensor> receive_input(const Tensor& input,
                                                 std::span<const Tensor> other_inputs) {
    std::uint64_t others = 0;
    for (const Tensor& other : other_inputs) {
      others = 31 * others + hash_of(other);
    }
    const bool compared = (!pass_ || input.defined()) && !dry_run();
    const std::uint64_t hash = others ^ (pass_ ? hash_of(input) : 0);
    if (stage_ == 0) {
      return {hash, input};
    }
    const auto [header, x] = receive_tensor(group_, stage_ - 1, of_micro_batch("the activations"));
    context().random.site = header.site;
    // If the inputs differ, the last stage's targets belong to other samples than the activations.
    if (compared && hash != header.input_hash) {
      fail("pipeline stages 0 and ", stage_, " gave the model different inputs for micro-batch ",
           context().micro_batch, ". Choose the samples by the MicroBatch, and not by the rank or ",
           "by state that the criterion of forward_loss changes",
           others == 0 ? ""
                       : ". Packed rows need the same positions and targets on every stage too");
    }
    if (!graph().recording || !header.needs_gradient) {
      return {header.input_hash, x};
    }
    pass_->input_gradient.emplace();
    const auto keep = [pass = pass_](const Tensor& gradient, Gradients& /*inputs*/) {
      pass->input_gradient = gradient;
    };
    return {header.input_hash, with_backward(x, keep)};
  }

  void send_output(const Tensor& output, std::uint64_t input_hash) {
    send_tensor(group_, output, stage_ + 1, of_micro_batch("the activations"), input_hash);
    if (!graph().recording || !output.requires_grad()) {
      return;
    }
    pass_->output_gradient.emplace();
    const auto pass_received_gradient = [pass = pass_](const Tensor& /*gradient*/,
                                                       Gradients& inputs) {
      if (const Tensor gradient = std::exchange(*pass->output_gradient, {}); gradient.defined()) {
        inputs.add(0, gradient);
      } else {
        inputs.none(0);
      }
    };
    const Override<decltype(Graph::recorded)> unwatched(graph().recorded, nullptr);
    pass_->roots->push_back(record(Tensor::zeros({}), {output}, pass_received_gradient));
  }

  /// Only the last stage runs backward from the loss. If the loss uses an earlier stage's weight
  /// directly, that gradient would be lost, so this refuses it.
  void check_unused(const Tensor& term) const {
    walk_history(term, [&](const std::shared_ptr<Node>& node) {
      for (std::size_t index = 0; node->leaf && index < weights_.size(); ++index) {
        if (node == Access::node(weights_[index].parameter) && weights_[index].later == never) {
          fail("parameter ", weights_[index].parameter.name(), " is held by pipeline stage ",
               stage_, ", but the loss uses it other than through the model's output. Call ",
               "add_side_loss in its layer, or use the optimizer's weight_decay");
        }
      }
      return true;
    });
  }

  void receive_gradients(Pass& pass) {
    if (pass.output_gradient) {
      pass.output_gradient =
          receive_tensor(group_, stage_ + 1, of_micro_batch("the gradient")).tensor;
    }
    if (pass.head && stage_ == 0) {
      for (Tensor* part : {&pass.head->input, &pass.head->targets, &pass.head->loss_gradient}) {
        *part = receive_tensor(group_, last_, of_micro_batch("the tied head's input")).tensor;
      }
    }
    for (const auto& [weight, earlier, later] : weights_) {
      if (later != never && !weight.frozen()) {
        Tensor& sum = Access::node(weight)->pending;
        const Tensor term =
            receive_tensor(group_, later, of_micro_batch("a tied weight's gradient"),
                           sum.defined() ? nullptr : leaf_of(weight).place)
                .tensor;
        if (!sum.defined()) {
          sum = term;
        } else if (term.defined()) {
          add_tensors(sum, term, sum);
        }
      }
    }
  }

  void send_gradients(Pass& pass) {
    if (pass.input_gradient) {
      send_tensor(group_, std::exchange(*pass.input_gradient, {}), stage_ - 1,
                  of_micro_batch("the gradient"));
    }
    if (pass.head && stage_ == last_) {
      for (Tensor* part : {&pass.head->input, &pass.head->targets, &pass.head->loss_gradient}) {
        send_tensor(group_, std::exchange(*part, {}), 0, of_micro_batch("the tied head's input"));
      }
    }
    for (const auto& [weight, earlier, later] : weights_) {
      if (earlier != never && !weight.frozen()) {
        send_tensor(group_, std::exchange(Access::node(weight)->pending, {}), earlier,
                    of_micro_batch("a tied weight's gradient"));
      }
    }
  }

  Group& group_;
  std::size_t stage_ = group_.rank();
  std::size_t last_ = group_.size() - 1;
  Range links_;
  std::size_t data_rank_;
  std::size_t ahead_;
  DType dtype_ = DType::float32;  // The model's.
  std::vector<Weight> weights_;   // Those that this rank's layers use.
  std::shared_ptr<Results> results_ = std::make_shared<Results>(group_);
  std::map<std::size_t, std::shared_ptr<Pass>> passes_;  // By micro-batch.
  std::shared_ptr<Pass> pass_;  // The running micro-batch's. Null outside a step.
  Progress call_ = Progress::none;
};

}  // namespace lockstep::detail
