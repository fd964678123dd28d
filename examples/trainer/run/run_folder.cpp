#include "trainer/run/run_folder.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <system_error>
#include <utility>
#include <vector>

#include "lockstep/train/latest_weights.hpp"
#include "lockstep/train/run_migration.hpp"
#include "trainer/hosts/worker.hpp"
#include "trainer/run/outputs.hpp"
#include "trainer/run/record.hpp"
#include "trainer/run/takeover.hpp"

namespace lockstep::trainer {

RunFolder::RunFolder(const Settings& settings, Ranks& processes) : first_(processes.rank() == 0) {
  check_output_options(settings);
  if (first_) {
    check_run_outputs(settings);
  }
  if (settings.out.path.empty()) {
    return;
  }
  if (first_) {
    refuse_part_of_run(settings.out.path);
    protect_inputs({.data = inputs_of(settings).data}, paths_at_stake(settings.out.path));
    folder_.emplace(settings.out.path, true);
    known_asides_ = set_aside_folders();
    if (current_run(path()) != path()) {
      take_over(path());  // It was killed halfway. The folder stands for the same model.
    }
  }
  if (!is_worker()) {
    processes.barrier();
  }
  if (!first_) {
    folder_.emplace(settings.out.path, false);
  }
  const std::vector<std::string> names = names_in_use(path());
  if (!names.empty() && settings.out.resume) {
    find_run(settings, names.front());
  } else if (!names.empty() && !settings.out.overwrite) {
    fail(settings.out.path.string(), " already holds a run or a model (", names.front(),
         "). Continue it with --resume, replace it with --overwrite, or give another --out");
  } else {
    replaces_ = !names.empty();
  }
}

RunFolder::RunFolder(const Outline& outline)
    : first_(false),
      elsewhere_(outline.saves ? "/dev/null/out/" : ""),
      replaces_(outline.replaces),
      record_(outline.resumes ? std::optional(RunRecord()) : std::nullopt),
      checkpoint_(outline.has_checkpoint ? std::optional(Checkpoint()) : std::nullopt) {}

void RunFolder::forget_run() {
  record_.reset();
  replaces_ = true;
}

void RunFolder::protect(const Settings& settings, const std::filesystem::path& model_folder) const {
  Inputs inputs{inputs_of(settings).data, {model_folder}};
  std::error_code ignored;
  if (std::filesystem::equivalent(model_folder, path(), ignored) ||
      std::filesystem::equivalent(model_folder, files(), ignored)) {
    if (!checkpoint_) {
      refuse_call("--out is the folder of --model, which a failed run would lose. Give another");
    }
    inputs.models.clear();  // A resumed run takes only its config and tokenizer from there.
  }
  protect_inputs(inputs, paths_at_stake(path()));
}

void RunFolder::start(const RunRecord& record) {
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
    migrate(files(), record);
  }
  write_record(files(), record);
  OwnedFiles owned(files());
  set_aside_unreadable_log(files(), owned);
  if (!is_real_folder(files() / run_files::best)) {
    owned.discard(run_files::best);  // Nothing is written through a link.
  }
}

void RunFolder::report_set_aside() {
  for (const std::filesystem::path& aside : set_aside_folders()) {
    if (known_asides_.insert(aside).second) {
      note_set_aside(aside);
    }
  }
}

void RunFolder::find_run(const Settings& settings, const std::string& name_in_use) {
  replaces_ = last_run_in(path()) != path();
  record_ = read_run_record(files());
  if (!record_) {
    fail(settings.out.path.string(), " holds ", name_in_use, ", but no run to resume. ",
         "To train a model that is in it, give that as --model, with another --out");
  }
  checkpoint_ = find_checkpoint(files() / run_files::checkpoints);
  if (record_->config.empty()) {
    checkpoint_.reset();
  }
  const OwnedFiles owned(files());
  for (const std::string& name : model_files(files())) {
    if (is_weights_name(name) && !checkpoint_) {
      fail("cannot resume: ", (files() / name).string(), " is a trained model, but its ",
           "checkpoints are gone. To train it further, give its folder as --model, with another "
           "--out. To start again, give "
           "--overwrite");
    }
    if (is_weights_name(name) && name != "model.safetensors" && !owned.lists(name)) {
      fail("cannot resume: ", (files() / name).string(),
           " is in the way, and the run did not write it. Move it out of the folder");
    }
  }
  if (record_->config.empty() && settings.data.empty()) {
    fail("cannot resume: the run in ", settings.out.path.string(), " has no checkpoint, and ",
         "is too old to have recorded its options. Give them all again");
  }
}

std::set<std::filesystem::path> RunFolder::set_aside_folders() const {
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

}  // namespace lockstep::trainer
