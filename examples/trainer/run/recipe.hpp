#pragma once

// What a run records of its flags, data and model.

#include <filesystem>
#include <string>

#include "lockstep/train/run_record.hpp"
#include "trainer/cli/flags.hpp"
#include "trainer/job/job.hpp"

namespace lockstep::trainer {

/// Whether a flag says what is trained, rather than where or on which ranks.
bool shapes_the_run(const Flag& flag);

std::string replaced(std::string name, char from, char to);

/// The flags that were given and that shape the run. Under "given" it lists their names.
Json given_flags(const Settings& settings);

/// Of a model's weights, with those of any adapter.
std::string fingerprint_with_adapter(const ModelSource& model);

/// The record of a run that has not started. Defaults are kept too, so that a resume with more
/// steps has the same warmup.
RunRecord record_of(const Job& job, const std::filesystem::path& out);

}  // namespace lockstep::trainer
