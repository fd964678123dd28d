#pragma once

// Which weights the folder of a run stands for. Needs the target lockstep::io.

#include <filesystem>
#include <optional>

#include "lockstep/io/checkpoint.hpp"
#include "lockstep/train/model_source.hpp"
#include "lockstep/train/run_record.hpp"

namespace lockstep::detail {

/// `folder`, unless a run is taking the place of another there: then the new run's whole copy.
std::filesystem::path current_run(const std::filesystem::path& folder);

/// A live run may remove a checkpoint while it is being opened. It then has a newer one.
void follow_run(ModelSource& source, const std::filesystem::path& run);

/// For an adapter with no hash of its base: the record of the run whose folder or best/ it is.
std::optional<RunRecord> run_behind(const std::filesystem::path& adapter);

BaseType trained_base_type(const std::filesystem::path& adapter);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/train/latest_weights.ipp"
#endif
