#pragma once

// The defaults that depend on the model, the data or other flags. None may depend on the world
// size, or the bits would.

#include <cstddef>

#include "trainer/job/job.hpp"

namespace lockstep::trainer {

/// Refuses flags that clash, and notes those that have no effect.
void check_training_flags(const Settings& settings);

/// `context` and `batch` are what the command would like.
void default_batch(Settings& settings, const ModelSource& model, std::size_t context,
                   std::size_t batch);
/// The most tokens of a conversation that the model reads.
std::size_t conversation_context(const Settings& settings, const ModelSource& model);
/// Replaces the defaults of `default_batch`.
void default_conversations(Settings& settings, const ModelSource& model, std::size_t batch);
/// Turns epochs into steps.
void default_length(Settings& settings, const Batches& data);
void default_optimizer(Settings& settings, const ModelSource& model);
void default_validation(Settings& settings, const Batches& held_out);

}  // namespace lockstep::trainer
