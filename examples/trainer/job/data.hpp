#pragma once

// Reading a job's data, and cutting it into batches.

#include <string>
#include <vector>

#include "lockstep/records/dataset_options.hpp"
#include "trainer/job/job.hpp"

namespace lockstep::trainer {

/// `model` is the folder of the chat template, and may be empty. Nothing is held out or cut.
DatasetOptions dataset_options(const Settings& settings, const CorpusOptions& corpus,
                               const Path& model);

void show_notes(const std::vector<std::string>& notes);

// Both fill in the defaults that depend on the kind of data.
void read_training_data(Job& job);
void read_evaluation_data(Job& job);

/// Says how much data there is, and shows the first conversation as the model gets it.
void describe_data(const Job& job);

}  // namespace lockstep::trainer
