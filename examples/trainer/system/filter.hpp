#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace lockstep::trainer {

struct FilterLimits {
  double seconds = 0;
  std::string_view seconds_name{};  ///< Where that limit comes from, for the error.
  std::size_t output_bytes = 0;
};

/// Runs a shell `command` with `input` as its standard input, and returns its standard output. If
/// it fails or passes a limit, it is killed with all that it started, and the error says what "it"
/// did.
std::string run_filter(const std::string& command, std::string_view input,
                       const FilterLimits& limits);

}  // namespace lockstep::trainer
