#pragma once

// All that is known before any rank starts. The ranks of a process share it, and only read it.

#include <cstddef>
#include <memory>

#include "lockstep/data/dataset_parts.hpp"
#include "lockstep/train/batches.hpp"
#include "trainer/cli/settings.hpp"
#include "trainer/job/model_source.hpp"

namespace lockstep::trainer {

struct Job {
  Settings settings;  ///< With every default filled in.
  ModelSource model;
  Dataset data;
  std::shared_ptr<const Batches> batches;     ///< Of `data.train`.
  std::shared_ptr<const Batches> validation;  ///< Of `data.held_out`, or null if that is empty.
  std::size_t parameters = 0;
  std::size_t trainable = 0;
};

/// For `train` and `plan`: checks the flags against each other, and reads the data.
Job make_job(Settings settings);

/// For `eval`, `sample` and `chat`: every weight is frozen, and any data is held out.
Job make_inference_job(Settings settings);

}  // namespace lockstep::trainer
