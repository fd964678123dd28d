#pragma once

// What `chat`, `predict` and `eval --generate` share, so that they give the same answers.

#include <cstddef>
#include <cstdint>
#include <vector>

#include "lockstep/chat/chat_format.hpp"
#include "lockstep/plan/machine.hpp"
#include "lockstep/records/queries.hpp"
#include "lockstep/train/ranks.hpp"
#include "trainer/job/job.hpp"

namespace lockstep::trainer {

using TokenIds = std::vector<std::int32_t>;

/// An answer is the likeliest one, unless a flag asks for sampling.
void default_answers(Settings& settings);

ChatFormat chat_format(const Job& job);

/// The prompt of each query. It is empty if there is none, or under --skip-long if it is too long.
std::vector<TokenIds> prompts_of(const Job& job, ChatFormat& format,
                                 const std::vector<Query>& queries, const MemoryLimit& budget);

/// What a rank needs beside the weights, to continue so many `sequences` at once.
std::size_t generation_bytes(const Job& job, std::size_t sequences, std::size_t cache_tokens);

/// As large a batch and KV cache as the flags and the budget allow. It settles --zero auto, and
/// throws if the longest prompt does not fit.
BatchOptions fit_generation(Job& job, const std::vector<TokenIds>& prompts,
                            const MemoryLimit& budget, Ranks& processes);

}  // namespace lockstep::trainer
