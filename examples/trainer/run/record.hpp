#pragma once

// Writing a run's record. It is written before the first step, and replaced atomically.

#include <filesystem>
#include <string>
#include <vector>

#include "lockstep/train/run_record.hpp"
#include "trainer/system/text.hpp"

namespace lockstep::trainer {

/// `files` are lines of `OwnedFiles`, which keeps them up to date from then on.
void write_record(const std::filesystem::path& folder, const RunRecord& record,
                  const std::vector<std::string>& files);

void write_record(const std::filesystem::path& folder, const RunRecord& record);

/// Gives `record` to a run from before version 0.2, and removes the files that it replaces.
void migrate(const std::filesystem::path& folder, const RunRecord& record);

}  // namespace lockstep::trainer
