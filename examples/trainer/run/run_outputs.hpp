#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <system_error>

#include "lockstep/io/inputs.hpp"
#include "trainer/job/job_options.hpp"

namespace lockstep::trainer {

/// The first name on the way from `folder` down to `path`: "." if they are the same, and nothing
/// if `path` is elsewhere. Neither need exist.
inline std::optional<std::string> first_step(const std::filesystem::path& folder,
                                             const std::filesystem::path& path) {
  if (folder.empty() || path.empty()) {
    return std::nullopt;
  }
  std::error_code ignored;
  const auto resolved = [&](const std::filesystem::path& name) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(name), ignored);
  };
  const std::filesystem::path way = resolved(path).lexically_relative(resolved(folder));
  return way.empty() || *way.begin() == ".." ? std::nullopt : std::optional(way.begin()->string());
}

inline void check_output_options(const JobOptions& options) {
  if (options.out.empty() && (options.resume || options.save_every != 0)) {
    refuse_call(options.resume ? "--resume" : "--save-every",
                " needs --out, the folder that holds the checkpoints");
  }
  if (options.resume && options.overwrite) {
    refuse_call(
        "--resume continues the run in --out, and --overwrite "
        "replaces it. Give one");
  }
}

/// Refuses a trace that would replace anything but a trace, and outputs that would collide.
inline void check_run_outputs(const JobOptions& options, const Inputs& inputs) {
  const auto refuse_inside_run = [&](const char* option, const std::filesystem::path& path) {
    if (const auto name = first_step(options.out, path); name && is_run_name(*name)) {
      refuse_call(option, " ", path.string(), " is in the way of the run's own ", *name,
                  ". Give another");
    }
  };
  refuse_inside_run("--trace", options.trace);
  refuse_inside_run("--offload", options.offload);
  const std::string trace = options.trace.string();
  if (first_step(options.trace, options.out) || first_step(options.trace, options.offload)) {
    refuse_call("--trace ", trace, " is a file, but --out or --offload needs a folder there");
  }
  protect_inputs(inputs, {options.trace});
  // A file that `mktemp` or `touch` made has nothing to lose.
  const bool empty =
      file_starts_with(options.trace, "") && std::filesystem::is_empty(options.trace);
  if (is_present(options.trace) && !empty && !file_starts_with(options.trace, trace_signature)) {
    fail("--trace ", trace,
         " already exists, and is not a trace that Lockstep wrote. Give another");
  }
}

}  // namespace lockstep::trainer
