#pragma once

#include <string>
#include <utility>

#include "trainer/job/job.hpp"

namespace lockstep::trainer {

/// A question or a few tokens of the held-out data, and how the model goes on from them. Every
/// rank must call it.
std::pair<std::string, std::string> closing_sample(const Job& job, LanguageModel& model,
                                                   const Ranks& ranks);

}  // namespace lockstep::trainer
