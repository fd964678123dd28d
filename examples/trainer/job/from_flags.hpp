#pragma once

// From flags to the library's `Job`.

#include "lockstep/models/sampling.hpp"
#include "trainer/cli/settings.hpp"
#include "trainer/forecast/fit.hpp"
#include "trainer/job/data.hpp"

namespace lockstep::trainer {

/// For `train` and `plan`. It reads the data, and fills in `settings.date`.
Job training_job(Settings& settings);

/// For `eval`, `sample` and `chat`. Any data is held out.
Job inference_job(const Settings& settings);

/// How the flags say that files are to be read.
DatasetOptions reading_options(const Settings& settings);

SamplingOptions sampling_options(const Settings& settings);

}  // namespace lockstep::trainer
