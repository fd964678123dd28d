#pragma once

// All that is known before any rank starts. The ranks of a process share it, and only read it.

#include <cstddef>
#include <memory>

#include "lockstep/data/tokens.hpp"
#include "lockstep/train/batches.hpp"
#include "trainer/cli/settings.hpp"
#include "trainer/job/model_source.hpp"

namespace lockstep::trainer {

struct Job {
  Settings settings;  ///< With every default filled in.
  ModelSource model;
  Tokens train;
  Tokens held_out;                            ///< Empty if there is no validation.
  std::shared_ptr<const Batches> batches;     ///< Of `train`.
  std::shared_ptr<const Batches> validation;  ///< Of `held_out`, or null.
  std::size_t parameters = 0;
  std::size_t trainable = 0;
};

/// For `train` and `plan`: checks the flags against each other, and reads the data.
Job make_job(Settings settings);

/// For `eval` and `sample`: every weight is frozen, and any data is held out.
Job make_inference_job(Settings settings);

// Parts of those two, in data.cpp.
void read_training_data(Job& job);
void read_evaluation_data(Job& job);

}  // namespace lockstep::trainer
