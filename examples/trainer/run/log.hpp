#pragma once

// A run's log.jsonl, which has a line for each step.

#include <cstddef>
#include <filesystem>
#include <functional>
#include <nlohmann/json_fwd.hpp>

#include "lockstep/train/train_options.hpp"

namespace lockstep::trainer {
nlohmann::ordered_json log_line(const StepRecord& step, bool mixed);

/// Shows `visit` the steps in a log, up to step `last` or the first line that is not whole. Returns
/// the bytes that they take.
std::size_t read_log(const std::filesystem::path& path, std::size_t last,
                     const std::function<void(const StepRecord&)>& visit);

}  // namespace lockstep::trainer
