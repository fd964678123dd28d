#pragma once

// Refuses options that clash or do not suit the model, and notes those that have no effect.

#include "lockstep/io/adapters.hpp"
#include "trainer/job/job.hpp"

namespace lockstep::trainer {

void check_training_options(const Settings& settings);

/// Refuses options that make no layout of the world.
void check_layout(const Settings& settings);

void check_context(const Settings& settings, const ModelSource& model);
bool resumes_checkpoint(const Settings& settings);

/// `frozen` says whether all of the model's own weights are, as under adapters.
void choose_base_type(Settings& settings, const ModelSource& model, bool frozen);

/// A model that has adapters goes on with those, so the options may only agree with them.
void settle_adapters(Settings& settings, const ModelSource& model);

/// Whether this model can be divided as the options say.
void check_division(const Job& job);

}  // namespace lockstep::trainer
