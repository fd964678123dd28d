#pragma once

// Reads a job's data, cuts it into batches, and fills in the defaults that depend on it.

#include "trainer/job/job.hpp"

namespace lockstep::trainer {

/// How the flags say that files are to be read, with nothing held out.
DatasetOptions reading_options(const Settings& settings);

/// The same, for the job's model. It points into `job`.
DatasetOptions reading_options(const Job& job);

void read_training_data(Job& job);

/// Holds all of the data out. Of documents, only whole windows count.
void read_evaluation_data(Job& job);

}  // namespace lockstep::trainer
