#include "trainer/run/outputs.hpp"

#include <sys/stat.h>
#include <optional>

#include <array>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <system_error>
#include <vector>

#include "lockstep/data/portable_path.hpp"
#include "lockstep/data/run_files.hpp"
#include "lockstep/io/output.hpp"
#include "trainer/hosts/worker.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {
namespace {

/// Also true of a link that leads nowhere.
bool is_taken(const Path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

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

}  // namespace

Inputs inputs_of(const Settings& settings, const std::vector<Path>& more_models) {
  Inputs inputs{.data = settings.data, .models = more_models};
  inputs.models.emplace_back(settings.model.name);
  inputs.data.push_back(settings.reading.validation);
  inputs.data.push_back(settings.config);
  return inputs;
}

void check_output_file(const Settings& settings, const std::vector<Path>& more_models) {
  protect_inputs(inputs_of(settings, more_models), {settings.out.path});
  std::error_code ignored;
  const auto status = std::filesystem::status(settings.out.path, ignored);
  if (std::filesystem::exists(status) && !std::filesystem::is_regular_file(status)) {
    fail("cannot write ", settings.out.path.string(), ": it is ",
         std::filesystem::is_directory(status) ? "a folder, " : "", "not a regular file");
  }
  if (!settings.out.overwrite && is_taken(settings.out.path)) {
    fail(settings.out.path.string(), " already exists. Replace it with --overwrite");
  }
}

void check_output_folder(const Settings& settings, const std::vector<Path>& more_models) {
  std::vector<Path> files;
  for (const std::string& name : model_files(settings.out.path)) {
    files.push_back(settings.out.path / name);
  }
  protect_inputs(inputs_of(settings, more_models), files);
  if (!settings.out.overwrite && !files.empty()) {
    fail(settings.out.path.string(), " already holds a model (", files.front().filename().string(),
         "). Replace it with --overwrite, or give another --out");
  }
}

void check_output_options(const Settings& settings) {
  const OutputSettings& out = settings.out;
  if (out.no_save && (!out.path.empty() || out.resume || settings.loop.save_every != 0)) {
    refuse_call("--no-save writes nothing, so it cannot go with --out, --resume or --save-every");
  }
  if (out.path.empty() && (out.resume || settings.loop.save_every != 0)) {
    refuse_call(out.resume ? "--resume" : "--save-every",
                " needs --out, the folder that holds the checkpoints");
  }
  if (out.resume && out.overwrite) {
    refuse_call("--resume continues the run in --out, and --overwrite replaces it. Give one");
  }
}

void check_run_outputs(const Settings& settings) {
  const OutputSettings& out = settings.out;
  const auto refuse_inside_run = [&](const char* option, const std::filesystem::path& path) {
    if (const auto name = first_step(out.path, path); name && is_run_name(*name)) {
      refuse_call(option, " ", path.string(), " is in the way of the run's own ", *name,
                  ". Give another");
    }
  };
  refuse_inside_run("--trace", out.trace);
  refuse_inside_run("--offload", settings.sharding.offload);
  const std::string trace = out.trace.string();
  if (first_step(out.trace, out.path) || first_step(out.trace, settings.sharding.offload)) {
    refuse_call("--trace ", trace, " is a file, but --out or --offload needs a folder there");
  }
  protect_inputs(inputs_of(settings), {out.trace});
  // A file that `mktemp` or `touch` made has nothing to lose.
  const bool empty = file_starts_with(out.trace, "") && std::filesystem::is_empty(out.trace);
  if (is_present(out.trace) && !empty && !file_starts_with(out.trace, trace_signature)) {
    fail("--trace ", trace,
         " already exists, and is not a trace that Lockstep wrote. Give another");
  }
}

Path new_run_folder(const Settings& settings, Ranks& processes) {
  const auto numbered = [&](std::int64_t number) {
    return Path(runs_folder) / concat(detail::last_name(settings.model.name), '-', number);
  };
  std::array<std::int64_t, 1> number{1};
  while (processes.rank() == 0 && is_taken(numbered(number[0]))) {
    ++number[0];
  }
  if (!is_worker()) {  // Under --hosts, only the first process has a folder.
    processes.broadcast(std::span(number), 0);
  }
  return numbered(number[0]);
}

void match_privacy(const Path& folder) {
  mode_t mask = ::umask(S_IRWXG | S_IRWXO);
  for (const char* name : {"model.safetensors", "adapter_model.safetensors", run_files::log}) {
    if (struct stat file{}; ::stat((folder / name).c_str(), &file) == 0) {
      mask |= ((file.st_mode & S_IRGRP) == 0 ? S_IRWXG : 0U) |
              ((file.st_mode & S_IROTH) == 0 ? S_IRWXO : 0U);
    }
  }
  ::umask(mask);
}

void note_set_aside(const Path& aside) {
  if (!aside.empty()) {
    note("Files in the way that Lockstep did not write, or that were changed since, are now in ",
         aside.string());
  }
}

}  // namespace lockstep::trainer
