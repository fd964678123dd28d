#pragma once

// Using a model without training it. Every rank must make the same calls.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/models/sampling.hpp"
#include "trainer/job/replica.hpp"

namespace lockstep::trainer {

/// The mean loss of predicting tokens 1 to `count` of the held-out data, in consecutive windows of
/// --context, of which the last may be shorter. Returns nothing if a signal asks for a stop.
std::optional<double> held_out_loss(Replica& replica, std::size_t count);

/// Returns the new tokens on the first rank. The others only lend it their shards.
std::vector<std::int32_t> continue_prompt(Replica& replica, std::span<const std::int32_t> prompt,
                                          const SamplingOptions& options);

/// A few tokens of the data, and how the model goes on from them, on the first rank.
std::pair<std::string, std::string> closing_sample(Replica& replica);

}  // namespace lockstep::trainer
