#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "trainer/job/job.hpp"

namespace lockstep::trainer {

/// Adds the rest of the generation prompt to the tokens before an answer. They may stop short of
/// it, since its last space may have joined the answer's first token, or since a template rewrites
/// earlier answers.
void complete_prompt(const Job& job, std::vector<std::int32_t>& prompt);

/// A question or a few tokens of the held-out data, and how the model goes on from them. Every
/// rank must call it.
std::pair<std::string, std::string> closing_sample(const Job& job, LanguageModel& model,
                                                   const Ranks& ranks);

}  // namespace lockstep::trainer
