#pragma once

#include <algorithm>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "lockstep/io/output.hpp"
#include "lockstep/train/ranks.hpp"
#include "trainer/run/locked_folder.hpp"
#include "trainer/run/run_outputs.hpp"
#include "trainer/run/takeover.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {

/// Tells the user that files were set aside, and where.
inline std::string set_aside_text(const std::filesystem::path& aside) {
  return "Files in the way that Lockstep did not write, or that were changed since, are now in " +
         aside.string();
}

/// The folder `options.out`, locked for one run. A run removes or replaces only what the folder's
/// record lists, and never one of its inputs.
class RunFolder {
 public:
  /// Refuses a folder that holds a run or a model, unless `resume` or `overwrite` says what to do
  /// about that. No model in it changes yet. `inputs` are protected, as the job's own are.
  explicit RunFolder(const JobOptions& options, const Inputs& inputs = {})
      : RunFolder(options, inputs, nullptr) {}

  /// Under MPI, every process makes one. The first locks the folder.
  RunFolder(const JobOptions& options, const Inputs& inputs, Ranks processes)
      : RunFolder(options, inputs, &processes) {}

  /// Leads to the folder even if that is moved, so write through this. It is empty if `out` is.
  std::filesystem::path path() const { return folder_ ? folder_->path() : std::filesystem::path(); }

  /// The record of the run that is resumed, or nothing if a new one starts.
  const std::optional<RunRecord>& record() const { return record_; }

  /// The checkpoint that it continues from. Without one, it starts again.
  const std::optional<Checkpoint>& checkpoint() const { return checkpoint_; }

 private:
  friend class TrainingRun;

  RunFolder(const JobOptions& options, Inputs inputs, Ranks* processes)
      : inputs_(std::move(inputs)), first_(processes == nullptr || processes->rank() == 0) {
    check_output_options(options);
    if (first_) {
      check_run_outputs(options, {data_of(options), inputs_.models});
    }
    if (options.out.empty()) {
      return;
    }
    if (first_) {
      refuse_part_of_run(options.out);
      protect_inputs({.data = data_of(options)}, paths_at_stake(options.out));
      folder_.emplace(options.out, true);
      known_asides_ = set_aside_folders();
      if (current_run(path()) != path()) {
        take_over(path());  // It was killed halfway. The folder stands for the same model.
      }
    }
    if (processes != nullptr) {
      processes->barrier();
    }
    if (!first_) {
      folder_.emplace(options.out, false);
    }
    const std::vector<std::string> names = names_in_use(path());
    if (!names.empty() && options.resume) {
      find_run(options, names.front());
    } else if (!names.empty() && !options.overwrite) {
      fail(options.out.string(), " already holds a run or a model (", names.front(),
           "). Continue it with --resume, replace it with --overwrite, "
           "or give another --out");
    } else {
      replaces_ = !names.empty();
    }
    if (first_ && options.resume && !record_) {
      note("There is no checkpoint in ", options.out.string(), " to resume, so a new run starts");
    }
  }

  /// Where the run's files start out.
  std::filesystem::path files() const { return path() / (replaces_ ? run_files::next : ""); }

  std::vector<std::filesystem::path> data_of(const JobOptions& options) const {
    std::vector<std::filesystem::path> data = options.data;
    data.push_back(options.val);
    data.insert(data.end(), inputs_.data.begin(), inputs_.data.end());
    return data;
  }

  /// The run to resume is the last that was started here.
  void find_run(const JobOptions& options, const std::string& name_in_use) {
    replaces_ = last_run_in(path()) != path();
    record_ = read_run_record(files());
    if (!record_) {
      fail(options.out.string(), " holds ", name_in_use, ", but no run to resume. ",
           "To train a model that is in it, give that as --model, with another "
           "--out");
    }
    checkpoint_ = find_checkpoint(files() / run_files::checkpoints);
    if (record_->config.empty()) {
      checkpoint_.reset();
    }
    const OwnedFiles owned(files());
    for (const std::string& name : model_files(files())) {
      if (is_weights_name(name) && !checkpoint_) {
        fail("cannot resume: ", (files() / name).string(), " is a trained model, but its ",
             "checkpoints are gone. To train it further, give its folder as "
             "--model, with another --out. To start again, give "
             "--overwrite");
      }
      if (is_weights_name(name) && name != "model.safetensors" && !owned.lists(name)) {
        fail("cannot resume: ", (files() / name).string(),
             " is in the way, and the run did not write it. Move it out of the folder");
      }
    }
    if (record_->config.empty() && options.data.empty()) {
      fail("cannot resume: the run in ", options.out.string(), " has no checkpoint, and ",
           "is too old to have recorded its options. Give them all again");
    }
  }

  /// For a resume that turns out to be a different run.
  void forget_run() {
    record_.reset();
    replaces_ = true;
  }

  /// Refuses a run that would remove or replace one of its own inputs.
  void protect(const JobOptions& options, const std::filesystem::path& model_folder) const {
    Inputs inputs{data_of(options), {model_folder}};
    std::error_code ignored;
    if (std::filesystem::equivalent(model_folder, path(), ignored) ||
        std::filesystem::equivalent(model_folder, files(), ignored)) {
      if (!checkpoint_) {
        refuse_call(
            "--out is the folder of --model, which a failed run would lose. Give "
            "another");
      }
      inputs.models.clear();  // A resumed run takes only its config and tokenizer from there.
    }
    protect_inputs(inputs, paths_at_stake(path()));
  }

  /// Writes the run's record. The first rank calls it, once nothing else can stop the run from
  /// starting.
  void start(const RunRecord& record) {
    folder_->keep();
    if (!record_) {
      if (replaces_) {
        remove_next_run(path());
        make_folder(files());
      }
      write_record(files(), record, {OwnedFiles::growing_line(run_files::log)});
      return;
    }
    if (record_->version != RunRecord::current_version) {
      version_1::migrate(files(), record);
    }
    write_record(files(), record);
    OwnedFiles owned(files());
    set_aside_unreadable_log(files(), owned);
    if (!is_real_folder(files() / run_files::best)) {
      owned.discard(run_files::best);  // Nothing is written through a link.
    }
  }

  std::set<std::filesystem::path> set_aside_folders() const {
    std::set<std::filesystem::path> found;
    for (const std::filesystem::path& place : {path(), path() / run_files::best}) {
      for (const std::string& name : names_in_folder(place)) {
        if (name.starts_with(set_aside_prefix)) {
          found.insert(place / name);
        }
      }
    }
    return found;
  }

  /// Says where files have been set aside since it last did.
  void report_set_aside() {
    for (const std::filesystem::path& aside : set_aside_folders()) {
      if (known_asides_.insert(aside).second) {
        note(set_aside_text(aside));
      }
    }
  }

  Inputs inputs_;
  bool first_;
  std::optional<LockedFolder> folder_;
  bool replaces_ = false;
  std::optional<RunRecord> record_;
  std::optional<Checkpoint> checkpoint_;
  std::set<std::filesystem::path> known_asides_;
};

}  // namespace lockstep::trainer
