#pragma once

// The defaults that depend on the model, the data or other options. None may depend on the world
// size, or the bits would.

#include <cstddef>

#include "lockstep/train/model_source.hpp"
#include "trainer/job/job.hpp"

namespace lockstep::trainer {

/// A shorter run of DiLoCo is neither advised, nor started without a warning.
inline constexpr std::size_t least_outer_steps = 20;

bool is_adam(const Settings& settings);
void default_training_batch(Settings& settings, const ModelSource& model);

inline constexpr std::size_t evaluation_batch = 16;

void default_evaluation_batch(Settings& settings, const ModelSource& model);

/// The most tokens of a conversation that the model reads.
std::size_t conversation_context(const Settings& settings, const ModelSource& model);

/// Conversations are often short, and one long row is quicker than several short ones.
void default_conversations(Settings& settings, const ModelSource& model, std::size_t batch);

/// Lowers a default --micro-batch that would leave some of --hosts idle. It goes by the hosts that
/// are listed, and then counts as given, so the run keeps it whichever of them are lost.
void share_among_hosts(Settings& settings);

/// Turns epochs into steps.
void default_length(Settings& settings, const Batches& data, bool conversations);

void default_optimizer(Job& job);

/// A held-out batch costs about a third of a step, so by default validation adds about a ninth.
void default_validation(Job& job);

}  // namespace lockstep::trainer
