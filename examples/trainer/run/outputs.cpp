#include "trainer/run/outputs.hpp"

#include <filesystem>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include "lockstep/data/run_files.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {
namespace {

/// The first name on the way from `folder` down to `path`: "." if they are the same, and nothing
/// if `path` is elsewhere. Neither need exist.
std::optional<std::string> first_step(const Path& folder, const Path& path) {
  if (folder.empty() || path.empty()) {
    return std::nullopt;
  }
  std::error_code ignored;
  const auto resolved = [&](const Path& name) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(name), ignored);
  };
  const Path way = resolved(path).lexically_relative(resolved(folder));
  return way.empty() || *way.begin() == ".." ? std::nullopt : std::optional(way.begin()->string());
}

/// A file that `mktemp` or `touch` made has nothing to lose.
bool is_own_or_empty(const Path& path, std::string_view signature) {
  return file_starts_with(path, signature) ||
         (file_starts_with(path, "") && std::filesystem::is_empty(path));
}

}  // namespace

bool is_taken(const Path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

Inputs inputs_of(const Settings& settings, const std::vector<Path>& more_models) {
  Inputs inputs{.data = settings.data, .models = more_models};
  inputs.models.emplace_back(settings.model);
  inputs.data.push_back(settings.val);
  inputs.data.push_back(settings.config);
  return inputs;
}

void check_output_file(const Settings& settings, const std::vector<Path>& more_models) {
  protect_inputs(inputs_of(settings, more_models), {settings.out});
  std::error_code ignored;
  const auto status = std::filesystem::status(settings.out, ignored);
  if (std::filesystem::exists(status) && !std::filesystem::is_regular_file(status)) {
    fail("cannot write ", settings.out.string(), ": it is ",
         std::filesystem::is_directory(status) ? "a folder, " : "", "not a regular file");
  }
  if (!settings.overwrite && is_taken(settings.out)) {
    fail(settings.out.string(), " already exists. Replace it with --overwrite");
  }
}

void check_output_folder(const Settings& settings, const std::vector<Path>& more_models) {
  std::vector<Path> files;
  for (const std::string& name : model_files(settings.out)) {
    files.push_back(settings.out / name);
  }
  protect_inputs(inputs_of(settings, more_models), files);
  if (!settings.overwrite && !files.empty()) {
    fail(settings.out.string(), " already holds a model (", files.front().filename().string(),
         "). Replace it with --overwrite, or give another --out");
  }
}

void note_set_aside(const Path& aside) {
  if (!aside.empty()) {
    note("Files in the way that Lockstep did not write, or that were changed since, are now in ",
         aside.string());
  }
}

void check_train_outputs(const Settings& settings) {
  const auto refuse_inside_run = [&](const char* flag, const Path& path) {
    if (const auto name = first_step(settings.out, path); name && is_run_name(*name)) {
      refuse_call(flag, " ", path.string(), " is in the way of the run's own ", *name,
                  ". Give another");
    }
  };
  refuse_inside_run("--trace", settings.trace);
  refuse_inside_run("--offload", settings.offload);
  const std::string trace = settings.trace.string();
  if (first_step(settings.trace, settings.out) || first_step(settings.trace, settings.offload)) {
    refuse_call("--trace ", trace, " is a file, but --out or --offload needs a folder there");
  }
  protect_inputs(inputs_of(settings), {settings.trace});
  if (is_taken(settings.trace) && !is_own_or_empty(settings.trace, trace_signature)) {
    fail("--trace ", trace,
         " already exists, and is not a trace that Lockstep wrote. Give another");
  }
}

void warn_of_missing_paths(const Settings& settings, bool fine_tuning) {
  if (settings.out.empty()) {
    note("Warning: there is no --out, so the trained model will not be saved");
  }
  if (fine_tuning && settings.data.empty()) {
    note("Warning: there is no --data, so the model will learn Lockstep's own C++ sources");
  }
}

}  // namespace lockstep::trainer
