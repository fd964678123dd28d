#pragma once

// The footprint of a language model's own loss, from its config.

#include <algorithm>
#include <cstddef>
#include <memory>

#include "lockstep/models/gpt2.hpp"
#include "lockstep/models/llama.hpp"
#include "lockstep/nn/footprint.hpp"

namespace lockstep {

/// One micro-batch of a language model's loss and its backward pass.
struct Workload {
  std::size_t samples = 1;
  std::size_t context = 1;
  DType dtype = DType::float32;  ///< Of the arithmetic: float32 or float64.
  bool recompute = false;        ///< Whether each block is recomputed.
};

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

/// Of a model in which every parameter is trained, besides the caller's ids and targets. Given
/// to `plan`, it runs this workload on the model that is planned.
inline Footprint footprint(const GPT2Config& config, const Workload& work) {
  return detail::footprint_of<GPT2>(config, work);
}

inline Footprint footprint(const LlamaConfig& config, const Workload& work) {
  return detail::footprint_of<Llama>(config, work);
}

}  // namespace lockstep
