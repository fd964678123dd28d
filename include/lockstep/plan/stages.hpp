#pragma once

// Dry runs of a model that is divided between ranks: one for each pipeline stage, in their order,
// each as its first tensor rank would run it.

#include <cstddef>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/nn/footprint.hpp"
#include "lockstep/nn/tensor_parallel.hpp"
#include "lockstep/parallel/detail/pipeline.hpp"

namespace lockstep {

/// What one micro-batch takes in one pipeline stage.
struct StageFootprint {
  Footprint pass{};
  double share = 1;  ///< Of the model's arithmetic, by the costs that balanced the stages.
  std::size_t to_neighbours = 0;  ///< The bytes of its output, and of its input's gradient.
  bool redoes_head = false;  ///< Whether a tied head's input goes back in place of its gradient.
  std::vector<std::size_t> to_tensor_ranks{};  ///< The bytes that each of those sends the others.
};

namespace detail {

/// Counts what `GroupSliceRanks` would send.
class PlannedSliceRanks final : public SliceRanks {
 public:
  using SliceRanks::SliceRanks;

  /// By tensor rank, since this thread last cleared it.
  static std::vector<std::size_t>& sent() {
    thread_local std::vector<std::size_t> bytes;
    return bytes;
  }

  void add(const Tensor& term, void* /*sum*/, bool /*first*/, bool /*in_reverse*/) const override {
    sent().resize(size);
    for (std::size_t peer = 0; peer < size; ++peer) {
      sent()[peer] +=
          (term.numel() - chunk_at(term.numel(), size, peer).size()) * size_of(term.dtype());
    }
  }

  void share(void* /*sum*/, std::size_t count, DType dtype) const override {
    for (std::size_t peer = 0; peer < size; ++peer) {
      sent()[peer] += chunk_at(count, size, peer).size() * (size - 1) * size_of(dtype);
    }
  }
};

/// Keeps the shape of what it would send, and gives that to the next stage's dry run.
class PlannedStage final : public Stage {
 public:
  struct Message {
    Shape shape{};
    DType dtype = DType::float32;
    bool needs_gradient = false;

    std::size_t bytes() const {
      return sizeof(TensorHeader) + element_count(shape) * size_of(dtype);
    }
  };

  PlannedStage(const Partition& partition, std::size_t stage, Message& message, std::size_t& sent)
      : Stage(partition.links()[stage], partition.tied_head()), message_(message), sent_(sent) {}

  Tensor receive() override {
    Tensor input = Tensor::zeros(message_.shape, message_.dtype);
    sent_ += message_.needs_gradient ? message_.bytes() : 0;
    return message_.needs_gradient ? with_backward(input, [](const Tensor&, Gradients&) {}) : input;
  }

  [[noreturn]] void send(const Tensor& output) override {
    message_ = {output.shape(), output.dtype(), output.requires_grad()};
    sent_ += message_.bytes();
    throw StageEnd{
        record(Tensor::zeros({}), {output}, [sent = message_](const Tensor&, Gradients& to) {
          to.add(0, Tensor::empty(sent.shape, sent.dtype));
        })};
  }

  Tensor call(const std::function<Tensor()>& body, bool /*on_every_stage*/) override {
    return body();
  }

  void send_back(std::shared_ptr<HeadPass> pass) override { head_ = std::move(pass); }
  /// Null unless the pass has called `send_back`.
  HeadPass* head() const { return head_.get(); }

 private:
  std::shared_ptr<HeadPass> head_;
  Message& message_;
  std::size_t& sent_;
};

}  // namespace detail

/// Stands for `tensor_parallel` on `ranks` ranks, in a model that is only to be planned.
inline TensorParallel planned_tensor_parallel(std::size_t ranks, std::size_t slices) {
  if (ranks == 0) {
    detail::fail("planned_tensor_parallel: there must be at least one rank");
  }
  return TensorParallel(slices, std::make_shared<detail::PlannedSliceRanks>(ranks));
}

/// `footprint` for each of `stages` pipeline stages, cut as `shard` would with these `layer_costs`.
inline std::vector<StageFootprint> stage_footprints(Module& model,
                                                    const std::function<Tensor()>& loss,
                                                    std::size_t stages,
                                                    std::size_t thread_ranks = 1,
                                                    const std::vector<double>& layer_costs = {}) {
  const detail::Partition partition(detail::find_units(model), stages, 1, layer_costs);
  const auto own_part = [&] {
    try {
      return loss();
    } catch (const detail::StageEnd& end) {
      return end.root;
    }
  };
  std::vector<StageFootprint> found(stages);
  detail::PlannedStage::Message message;
  for (std::size_t index = 0; index < stages; ++index) {
    std::shared_ptr<detail::PlannedStage> stage;
    if (stages > 1) {
      stage = std::make_shared<detail::PlannedStage>(partition, index, message,
                                                     found[index].to_neighbours);
      dynamic_cast<detail::Chain&>(model).pipeline_stage = stage;
      found[index].share = partition.shares()[index];
    }
    detail::PlannedSliceRanks::sent().clear();
    found[index].pass = footprint(model, own_part, thread_ranks);
    found[index].to_tensor_ranks = detail::PlannedSliceRanks::sent();
    found[index].redoes_head = stage && stage->head() != nullptr;
    if (found[index].redoes_head && index + 1 == stages) {
      for (const Tensor* part : detail::parts_of(*stage->head())) {
        found[index].to_neighbours +=
            sizeof(detail::TensorHeader) +
            (part->defined() ? part->numel() * size_of(part->dtype()) : 0);
      }
    }
  }
  return found;
}

}  // namespace lockstep
