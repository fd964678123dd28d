#pragma once

#include <algorithm>
#include <memory>

#include "lockstep/core/inline.hpp"
#include "lockstep/models/footprint.hpp"

namespace lockstep {

namespace detail {

template <class Model>
Footprint footprint_of(typename Model::Config config, const Workload& work) {
  const auto loss = [work](Module& planned, std::size_t /*micro_batch*/) {
    auto* const model = dynamic_cast<LanguageModel*>(&planned);
    if (model == nullptr) {
      fail("plan: the footprint is of a language model's config, but the model is not one. Use ",
           "footprint(model, loss)");
    }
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
