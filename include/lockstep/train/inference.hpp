#pragma once

// Using a language model, sharded or not, without training it. Every rank must make the same calls.

#include <cstdint>
#include <span>
#include <vector>

#include "lockstep/dist/accumulate.hpp"
#include "lockstep/models/sampling.hpp"
#include "lockstep/train/batches.hpp"
#include "lockstep/train/ranks.hpp"
#include "lockstep/train/validation.hpp"

namespace lockstep {

/// `generate` for a model that may be sharded. Rank 0 computes, and calls `options.on_token`; the
/// others lend it their shards, or run their part of the model. Every rank gets the new tokens.
std::vector<std::int32_t> generate_sharded(LanguageModel& model, const Ranks& ranks,
                                           std::span<const std::int32_t> prompt,
                                           const SamplingOptions& options = {},
                                           detail::Where where = {});

/// `generate_batch` for a model that may be sharded. The data-parallel ranks divide the prompts,
/// and every rank gets all the answers.
std::vector<std::vector<std::int32_t>> generate_batch(
    LanguageModel& model, const Ranks& ranks, std::span<const std::vector<std::int32_t>> prompts,
    const SamplingOptions& options = {}, const BatchOptions& batching = {},
    detail::Where where = {});

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/train/inference.ipp"
#endif
