#pragma once

#include <algorithm>
#include <memory>

#include "lockstep/core/inline.hpp"
#include "lockstep/models/footprint.hpp"

namespace lockstep {

namespace detail {

template <class Model>
void require_same(const Module& planned, typename Model::Config config, DType dtype) {
  const auto* const model = dynamic_cast<const Model*>(&planned);
  if (model != nullptr) {
    config.positions = model->config().positions;  // Activations do not depend on them.
  }
  if (model == nullptr || model->config() != resolved(config)) {
    fail("plan: the footprint is of another config than the model's. Take it of the model's ",
         "config, or use footprint(model, loss)");
  }
  if (const DType own = Access::node(planned.parameters().front())->dtype; own != dtype) {
    fail("plan: the footprint's Workload::dtype is ", dtype, ", but the model is ", own,
         ". Set it to the model's, or convert the model with to(dtype)");
  }
}

template <class Model>
Footprint footprint_of(typename Model::Config config, const Workload& work) {
  const auto loss = [config, work](Module& planned, std::size_t micro_batch) {
    if (micro_batch == 0) {  // Every plan starts with it.
      require_same<Model>(planned, config, work.dtype);
    }
    auto* const model = &dynamic_cast<Model&>(planned);
    model->recompute_blocks(work.recompute);
    // The ids are the caller's memory, so they are charged to a ledger of their own.
    const Tensor ids = [&] {
      const Override apart(context().ledger, std::make_shared<Ledger>());
      return Tensor::zeros({work.samples, work.context}, DType::int32);
    }();
    return model->loss(ids, ids);
  };
  const Override random(context().random, context().random);  // Parameters advance it.
  config.positions = std::max(config.positions, work.context);
  Model model(config);
  model.to(work.dtype);
  return measure_footprint(model, loss, 1);
}

}  // namespace detail

LOCKSTEP_INLINE Footprint footprint(const GPT2Config& config, const Workload& work) {
  return detail::footprint_of<GPT2>(config, work);
}

LOCKSTEP_INLINE Footprint footprint(const LlamaConfig& config, const Workload& work) {
  return detail::footprint_of<Llama>(config, work);
}

}  // namespace lockstep
