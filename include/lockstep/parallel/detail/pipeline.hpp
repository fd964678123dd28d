#pragma once

// One stage of a pipeline: activations go to the next stage, and their gradients come back. The
// order of the passes, one forward and one backward in turn, is in dist/detail/step.hpp.
//
// A weight that several stages use is held by the first, and lent to the others. On one thread its
// last user starts a micro-batch's gradient, and earlier users add to that. So here the unfinished
// gradient travels back from user to user, and is added to in the same order. A language model's
// loss has a cheaper way for its tied embedding, which is in models/tied_head.hpp.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/dist/detail/channel.hpp"
#include "lockstep/dist/detail/model_parts.hpp"
#include "lockstep/dist/detail/policy.hpp"
#include "lockstep/parallel/detail/partition.hpp"
#include "lockstep/parallel/detail/side_results.hpp"

namespace lockstep::detail {

/// Precedes each tensor between stages, since only its sender knows these things.
struct TensorHeader {
  bool defined = false;
  bool needs_gradient = false;
  DType dtype = DType::float32;
  std::uint8_t dimensions = 0;
  std::uint32_t padding = 0;
  std::uint64_t site = 0;        ///< Dropout goes on counting its masks from here.
  std::uint64_t input_hash = 0;  ///< Of what the first stage gave the model.
  std::array<std::uint64_t, 8> sizes{};
};

inline std::array<Tensor*, 3> parts_of(HeadPass& pass) {
  return {&pass.input, &pass.targets, &pass.loss_gradient};
}

/// `values` as the start of a history. Backward ends by calling `backward`.
inline Tensor with_backward(const Tensor& values, Backward backward) {
  Tensor result = values.detach();
  const auto node = Access::node(result) = std::make_shared<Node>();
  node->version = Version::now();
  node->shape = values.shape();
  node->dtype = values.dtype();
  node->backward = std::move(backward);
  enlist(node);
  return result;
}

/// The two ends of one micro-batch's pass through this stage.
struct StepStage::Ends {
  bool called = false;
  std::optional<std::uint64_t> input_hash{};  ///< Unset if a later stage gave the model no input.
  bool input_needs_gradient = false;
  bool output_needs_gradient = false;
  Tensor input_gradient{};
  Tensor output_gradient{};
  std::shared_ptr<HeadPass> head{};  ///< Null unless the first stage is to run the head again.
};

class PipelineStage final : public Stage, public StepStage {
 public:
  PipelineStage(Group& group, const Partition& partition, ModelRank rank, bool overlaps)
      : Stage(partition.links()[rank.stage], partition.tied_head()),
        group_(group),
        stage_(rank.stage),
        overlaps_(overlaps) {
    for (const Parameter& parameter : partition.parameters()) {
      const Holder& holder = partition.holder(parameter);
      if (holder.stages.size() > 1 && holder.used_by(rank)) {
        const auto mine = std::find(holder.stages.begin(), holder.stages.end(), stage_);
        ties_.push_back({parameter, mine == holder.stages.begin() ? never : mine[-1],
                         mine + 1 == holder.stages.end() ? never : mine[1]});
      }
    }
  }

  bool is_last() const override { return stage_ + 1 == group_.size(); }
  std::size_t ahead() const override {
    return forwards_ahead(group_.size() - 1 - stage_, overlaps_);
  }

  Tensor forward(const std::function<Tensor()>& loss, std::shared_ptr<Ends>& ends) override {
    ends = std::make_shared<Ends>();
    const Override running(ends_, ends);
    const Override<SideResults::Nodes*> unwatched(graph().recorded, nullptr);  // Until `begin`.
    try {
      const Tensor result = loss();
      if (!is_last() && ends->called) {
        fail("the loss function went on after calling the model on pipeline stage ", stage_,
             ", where that call ends it by an exception. Let `catch (...)` throw it again");
      }
      return is_last() ? result : Tensor();
    } catch (const StageEnd& end) {
      return end.root;
    }
  }

  void receive_gradients(Ends& ends, bool with_ties) override {
    if (ends.output_needs_gradient) {
      ends.output_gradient = receive_tensor(stage_ + 1, label("the gradient"));
    }
    if (ends.head && stage_ == 0) {
      for (Tensor* part : parts_of(*ends.head)) {
        *part = receive_tensor(group_.size() - 1, label("the tied head's input"));
      }
    }
    for (const Tie& tie : ties_) {
      if (with_ties && tie.later != never && !tie.parameter.frozen()) {
        Tensor& sum = Access::node(tie.parameter)->pending;
        const Tensor term = receive_tensor(tie.later, label("a tied weight's gradient"),
                                           sum.defined() ? nullptr : leaf_of(tie.parameter).place);
        if (!sum.defined()) {
          sum = term;
        } else if (term.defined()) {
          add_tensors(sum, term, sum);
        }
      }
    }
  }

  void send_gradients(Ends& ends, bool with_ties) override {
    if (ends.input_needs_gradient) {
      send_tensor(std::exchange(ends.input_gradient, {}), stage_ - 1, label("the gradient"));
    }
    if (ends.head && is_last()) {
      for (Tensor* part : parts_of(*ends.head)) {
        send_tensor(std::exchange(*part, {}), 0, label("the tied head's input"));
      }
    }
    for (const Tie& tie : ties_) {
      if (with_ties && tie.earlier != never && !tie.parameter.frozen()) {
        send_tensor(std::exchange(Access::node(tie.parameter)->pending, {}), tie.earlier,
                    label("a tied weight's gradient"));
      }
    }
  }

  void end_step() override { side_results_.end_step(); }

  void begin(const Tensor& input) override {
    if (ends_ && !is_last()) {
      graph().recorded = &side_results_.this_pass();
    }
    if (ends_ && input.defined()) {
      ends_->input_hash = hash_text({reinterpret_cast<const char*>(Access::bytes(input)),
                                     input.numel() * size_of(input.dtype())});
    }
  }

  Tensor receive() override {
    TensorHeader header;
    Tensor input = receive_tensor(stage_ - 1, label("the activations"), nullptr, &header);
    context().random.site = header.site;
    // Otherwise the first stage's samples would be trained towards the last stage's other targets.
    if (ends_ && std::exchange(ends_->input_hash, header.input_hash).value_or(header.input_hash) !=
                     header.input_hash) {
      fail(
          "pipeline stages 0 and ", stage_, " gave the model different inputs for micro-batch ",
          context().micro_batch,
          ". Only the last stage runs what follows the model's call, so choose the samples by the ",
          "MicroBatch, and not by state that the loss function changes");
    }
    if (!ends_ || !header.needs_gradient) {
      return input;
    }
    ends_->input_needs_gradient = true;
    return with_backward(input, [ends = ends_](const Tensor& gradient, Gradients& /*inputs*/) {
      ends->input_gradient = gradient;
    });
  }

  [[noreturn]] void send(const Tensor& output) override {
    graph().recorded = nullptr;
    side_results_.end_forward(output);
    send_tensor(output, stage_ + 1, label("the activations"));
    if (!ends_ || !output.requires_grad()) {
      throw StageEnd{};
    }
    ends_->output_needs_gradient = true;
    throw StageEnd{
        record(Tensor::zeros({}), {output}, [ends = ends_](const Tensor&, Gradients& inputs) {
          if (ends->output_gradient.defined()) {
            inputs.add(0, std::exchange(ends->output_gradient, {}));
          } else {
            inputs.none(0);
          }
        })};
  }

  void send_back(std::shared_ptr<HeadPass> pass) override { ends_->head = std::move(pass); }

  Tensor call(const std::function<Tensor()>& body, bool on_every_stage) override {
    if (!ends_ && !context().samples.empty()) {
      fail("a pipelined model was called in another model's step, whose stages are at different ",
           "micro-batches. Run it before the step, or do not shard it");
    }
    if (!ends_ || on_every_stage) {
      return call_on_every_stage(body);
    }
    if (std::exchange(ends_->called, true)) {
      fail("a pipelined model was called twice for micro-batch ", context().micro_batch,
           ". Join the inputs, and call it once");
    }
    return body();
  }

 private:
  struct Tie {
    Parameter parameter;
    std::size_t earlier;  ///< The nearest stages that use it too, or `never`.
    std::size_t later;
  };

  /// The stages take turns, and the last gives the others its result.
  Tensor call_on_every_stage(const std::function<Tensor()>& body) {
    const Override<std::shared_ptr<Ends>> no_backward(ends_, nullptr);
    Tensor result;
    try {
      const NoGrad no_grad;
      result = body();
      for (std::size_t stage = 0; stage < stage_; ++stage) {
        send_tensor(result, stage, "the model's output");
      }
    } catch (const StageEnd&) {
      TensorHeader header;
      result = receive_tensor(group_.size() - 1, "the model's output", nullptr, &header);
      context().random.site = header.site;
    }
    const auto refuse = [](const Tensor& /*gradient*/, Gradients& /*inputs*/) {
      fail("a pipelined model is trained through accumulate, which schedules its backward passes");
    };
    return graph().recording ? with_backward(result, refuse) : result;
  }

  static std::string label(const char* what) {
    return context().samples.empty() ? what
                                     : concat(what, " of micro-batch ", context().micro_batch);
  }

  void send_tensor(const Tensor& tensor, std::size_t to, const std::string& what) {
    TensorHeader header{.site = context().random.site,
                        .input_hash = ends_ ? ends_->input_hash.value_or(0) : 0};
    if (tensor.defined()) {
      if (tensor.shape().size() > header.sizes.size()) {
        fail("a tensor between pipeline stages can have ", header.sizes.size(),
             " dimensions, but this one has shape ", describe(tensor.shape()));
      }
      header.defined = true;
      header.needs_gradient = tensor.requires_grad();
      header.dtype = tensor.dtype();
      header.dimensions = static_cast<std::uint8_t>(tensor.shape().size());
      std::copy(tensor.shape().begin(), tensor.shape().end(), header.sizes.begin());
    }
    group_.send(&header, sizeof header, DType::uint8, to, what, caller());
    if (tensor.defined()) {
      group_.send(Access::bytes(tensor), tensor.numel(), tensor.dtype(), to, what, caller());
    }
  }

  /// Into the tensor that `place` gives, if it is set.
  Tensor receive_tensor(std::size_t from, const std::string& what,
                        const std::function<Tensor()>& place = nullptr,
                        TensorHeader* seen = nullptr) {
    TensorHeader own;
    TensorHeader& header = seen != nullptr ? *seen : own;
    group_.receive(&header, sizeof header, DType::uint8, from, what, caller());
    if (!header.defined) {
      return {};
    }
    const Shape shape(header.sizes.begin(), header.sizes.begin() + header.dimensions);
    Tensor tensor = place ? place() : Tensor::empty(shape, header.dtype);
    group_.receive(Access::bytes(tensor), tensor.numel(), tensor.dtype(), from, what, caller());
    return tensor;
  }

  Group& group_;
  std::size_t stage_;
  bool overlaps_;
  std::vector<Tie> ties_;
  SideResults side_results_{stage_};
  std::shared_ptr<Ends> ends_;  // Those of the micro-batch whose forward pass is running.
};

}  // namespace lockstep::detail
