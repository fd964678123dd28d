#include "trainer/run/outputs.hpp"

#include <sys/stat.h>

#include <array>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <system_error>
#include <vector>

#include "lockstep/data/portable_path.hpp"
#include "trainer/run/run_folder.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {
namespace {

/// Also true of a link that leads nowhere.
bool is_taken(const Path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

}  // namespace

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

Path new_run_folder(const Settings& settings, Ranks& processes) {
  const auto numbered = [&](std::int64_t number) {
    return Path(runs_folder) / concat(detail::last_name(settings.model), '-', number);
  };
  std::array<std::int64_t, 1> number{1};
  while (processes.rank() == 0 && is_taken(numbered(number[0]))) {
    ++number[0];
  }
  processes.broadcast(std::span(number), 0);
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
    note(set_aside_text(aside));
  }
}

}  // namespace lockstep::trainer
