#pragma once

#include "trainer/job/job.hpp"

namespace lockstep::trainer {

/// For `train` and `plan`. It checks the settings against each other and against the model, reads
/// the data, and fills in the defaults.
Job training_job(const Settings& settings);

/// For `eval`, `sample` and `chat`. Every weight is frozen, and any data is held out.
Job inference_job(const Settings& settings);

}  // namespace lockstep::trainer
