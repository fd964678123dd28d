#pragma once

// Run folders from before version 0.2 have no record. Their flags are notes in each checkpoint, and
// the rest must be told from their files.

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>

#include "lockstep/io/checkpoint.hpp"
#include "lockstep/train/run_record.hpp"

namespace lockstep::detail {
namespace version_1 {

std::string contents(const std::filesystem::path& path);

/// The report was written just after the weights, and tells their step. Without one it is 0.
std::size_t reported_step(const std::filesystem::path& folder);

/// Its `config` is empty if the run has no checkpoint to tell it.
std::optional<RunRecord> read(const std::filesystem::path& folder);

}  // namespace version_1

/// The record of the run in `folder`, or nothing if it holds none. It changes nothing.
std::optional<RunRecord> read_run_record(const std::filesystem::path& folder);

/// The record of the run whose folder or best/ `model` is.
std::optional<RunRecord> record_of_model(const std::filesystem::path& model);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/train/run_migration.ipp"
#endif
