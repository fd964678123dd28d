#pragma once

#include <algorithm>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "lockstep/io/model_config.hpp"
#include "lockstep/io/output.hpp"
#include "lockstep/job/detail/run_contents.hpp"
#include "lockstep/job/detail/run_outputs.hpp"
#include "lockstep/job/locked_folder.hpp"
#include "lockstep/train/ranks.hpp"

namespace lockstep {

/// Tells the user that files were set aside, and where.
inline std::string set_aside_text(const std::filesystem::path& aside) {
  return "Files in the way that Lockstep did not write, or that were changed since, are now in " +
         aside.string();
}

/// The folder `options.out`, locked for one run. A run removes or replaces only what it can prove
/// that a run wrote there, and never one of its inputs.
class RunFolder {
 public:
  /// Refuses a folder that holds a run or a model, unless `resume` or `overwrite` says what to do
  /// about that. Nothing in it changes yet. `inputs` are protected, as the job's own are.
  explicit RunFolder(const JobOptions& options, const Inputs& inputs = {})
      : RunFolder(options, inputs, nullptr) {}

  /// Under MPI, every process makes one. The first locks the folder.
  RunFolder(const JobOptions& options, const Inputs& inputs, Ranks processes)
      : RunFolder(options, inputs, &processes) {}

  /// Leads to the folder even if that is moved, so write through this. It is empty if `out` is.
  std::filesystem::path path() const { return folder_ ? folder_->path() : std::filesystem::path(); }

  /// The checkpoint that the run continues, or nothing if it starts afresh.
  const std::optional<Checkpoint>& checkpoint() const { return checkpoint_; }

 private:
  friend class TrainingRun;

  RunFolder(const JobOptions& options, Inputs inputs, Ranks* processes)
      : inputs_(std::move(inputs)), first_(processes == nullptr || processes->rank() == 0) {
    detail::check_output_options(options);
    if (first_) {
      detail::check_run_outputs(options, {data_of(options), inputs_.models});
    }
    if (options.out.empty()) {
      return;
    }
    if (first_) {
      claim(options);
    }
    if (processes != nullptr) {
      processes->barrier();
    }
    if (!first_) {
      folder_.emplace(options.out, false);
    }
    if (options.resume && !detail::is_being_cleared(path())) {
      checkpoint_ = find_checkpoint(path() / run_files::checkpoints);
    }
    if (first_ && options.resume && !checkpoint_) {
      detail::note(options, "There is no checkpoint in ", options.out.string(),
                   " to resume, so a new run starts");
    }
  }

  std::vector<std::filesystem::path> data_of(const JobOptions& options) const {
    std::vector<std::filesystem::path> data = options.data;
    data.push_back(options.val);
    data.insert(data.end(), inputs_.data.begin(), inputs_.data.end());
    return data;
  }

  void claim(const JobOptions& options) {
    refuse_part_of_run(options.out);
    // Before the lock file is there, which could make the folder pass for a run's.
    protect_inputs({.data = data_of(options)}, detail::paths_at_stake(options.out));
    folder_.emplace(options.out, true);
    known_asides_ = detail::set_aside_folders(path());
    const std::vector<std::string> names = detail::names_in_use(path());
    if (!names.empty() && !options.overwrite && !options.resume) {
      detail::fail(options.out.string(), " already holds a run or a model (", names.front(),
                   "). Continue it with JobOptions::resume, replace it with JobOptions::overwrite, "
                   "or give another JobOptions::out");
    }
    if (!names.empty() && options.resume && !holds_a_run()) {
      detail::fail(options.out.string(), " holds ", names.front(), ", but no run to resume. ",
                   "To train a model that is in it, give that as the ModelSource, with another "
                   "JobOptions::out");
    }
    if (options.resume && !detail::is_being_cleared(path())) {
      check_resumable();
    }
  }

  /// A run of version 0.1 has no marker, and nor has a copy that was made without hidden files.
  bool holds_a_run() const {
    if (detail::is_present(path() / run_files::marker)) {
      return true;
    }
    if (detail::has_own_log(path()) &&
        (folder_->was_locked_before() || detail::has_own_report(path()))) {
      return true;
    }
    try {
      const std::optional<Checkpoint> newest = find_checkpoint(path() / run_files::checkpoints);
      return newest && newest->info.notes.contains("--steps");
    } catch (const Error&) {
      return detail::has_own_log(path());
    }
  }

  void check_resumable() const {
    const std::vector<std::string> names = model_files(path());
    const auto weights = std::find_if(names.begin(), names.end(), is_weights_name);
    if (weights != names.end() && detail::checkpoints_in(path()).empty()) {
      detail::fail("cannot resume: ", (path() / *weights).string(), " is a trained model, but its ",
                   "checkpoints are gone. To train it further, give its folder as the ModelSource, "
                   "with another JobOptions::out. To start again, give JobOptions::overwrite");
    }
    if (const std::filesystem::path obstacle = detail::foreign_obstacle(path());
        !obstacle.empty()) {
      detail::fail("cannot resume: ", (path() / obstacle).string(),
                   " is in the way, and the run did not write it. Move it out of the folder");
    }
  }

  /// Refuses a run that would remove or replace one of its own inputs.
  void protect(const JobOptions& options, const std::filesystem::path& model_folder) const {
    Inputs inputs{data_of(options), {model_folder}};
    std::error_code ignored;
    if (std::filesystem::equivalent(model_folder, path(), ignored)) {
      if (!checkpoint_) {
        detail::refuse_options(
            "JobOptions::out is the folder of the ModelSource, which a failed run would lose. Give "
            "another");
      }
      inputs.models.clear();  // A resumed run takes only its config and tokenizer from there.
    }
    protect_inputs(inputs, detail::paths_at_stake(path()));
  }

  /// Marks the folder as a run's and, unless it resumes, clears the earlier run away. The first
  /// rank calls it, once nothing else can stop the run from starting.
  void start() {
    OwnedFiles owned(path());
    if (!detail::is_present(path() / run_files::marker) && holds_a_run()) {
      owned.adopt("config.json");
      // The report is written after the weights, so they are the run's too.
      if (detail::has_own_report(path())) {
        owned.adopt("model.safetensors");
      }
    }
    folder_->keep();
    if (!checkpoint_) {
      write_file(path() / run_files::marker, detail::clearing_mark);
      detail::clear_run(path(), owned);
    } else if (detail::is_present(path() / "model.safetensors") &&
               !owned.owns("model.safetensors")) {
      owned.set_aside("model.safetensors");
    }
    write_file(path() / run_files::marker, detail::running_mark);
  }

  /// Says where files have been set aside since it last did.
  void report_set_aside(const JobOptions& options) {
    for (const std::filesystem::path& aside : detail::set_aside_folders(path())) {
      if (known_asides_.insert(aside).second) {
        detail::note(options, with_folder_name(set_aside_text(aside), options.out));
      }
    }
  }

  /// False on a resume, unless config.json has been lost.
  bool needs_config() const {
    try {
      read_config(path());
      return !checkpoint_;
    } catch (const Error&) {
      return true;
    }
  }

  Inputs inputs_;
  bool first_;
  std::optional<detail::LockedFolder> folder_;
  std::optional<Checkpoint> checkpoint_;
  std::set<std::filesystem::path> known_asides_;
};

}  // namespace lockstep
