#pragma once

#include <cstddef>

#include "lockstep/core/inline.hpp"
#include "lockstep/train/inference.hpp"

namespace lockstep {

LOCKSTEP_INLINE std::vector<std::int32_t> generate_sharded(LanguageModel& model, Ranks ranks,
                                                           std::span<const std::int32_t> prompt,
                                                           const SamplingOptions& options,
                                                           detail::Where where) {
  std::vector<std::int32_t> tokens;
  const auto only_micro_batch = [&](const MicroBatch&) {
    SamplingOptions own = options;
    own.on_token = ranks.rank() == 0 ? options.on_token : nullptr;
    tokens = generate(model, prompt, own);
    return Tensor::zeros({});
  };
  evaluate(model, {{0, 1}}, only_micro_batch, where);
  auto count = static_cast<std::int64_t>(tokens.size());
  ranks.broadcast(std::span(&count, 1), 0, where);
  tokens.resize(static_cast<std::size_t>(count));
  ranks.broadcast(std::span(tokens), 0, where);
  return tokens;
}

}  // namespace lockstep
