#pragma once

// The activation memory of the language models, for `plan`. It comes from a dry run of their loss.

#include <algorithm>
#include <cstddef>
#include <memory>

#include "lockstep/models/gpt2.hpp"
#include "lockstep/models/llama.hpp"
#include "lockstep/nn/footprint.hpp"

namespace lockstep {
namespace detail {

/// The four figures alone, which suit any model of this configuration.
template <class Model>
Footprint footprint_of(typename Model::Config config, const Workload& work) {
  const Override random(context().random, context().random);  // Parameters advance it.
  config.positions = std::max(config.positions, work.context);
  Model model(config);
  model.to(work.dtype);
  model.recompute_blocks(work.recompute);
  const Footprint seen = footprint(model, [&] {
    // The ids are the caller's memory, so they are charged to a ledger of their own.
    const Tensor ids = [&] {
      const Override apart(context().ledger, std::make_shared<Ledger>());
      return Tensor::zeros({work.samples, work.context}, DType::int32);
    }();
    return model.loss(ids, ids);
  });
  return {.kept = seen.kept, .head = seen.head, .block = seen.block, .freed = seen.freed};
}

}  // namespace detail

/// Of a model in which every parameter is trained, besides the caller's ids and targets.
inline Footprint footprint(const GPT2Config& config, const Workload& work) {
  return detail::footprint_of<GPT2>(config, work);
}

inline Footprint footprint(const LlamaConfig& config, const Workload& work) {
  return detail::footprint_of<Llama>(config, work);
}

}  // namespace lockstep
