#include "trainer/run/recipe_changes.hpp"

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include "lockstep/data/portable_path.hpp"
#include "lockstep/train/best_model.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/run/known_commands.hpp"
#include "trainer/run/recipe.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {

namespace {

std::string flag_of(const std::string& key) {
  return key == "shuffle" ? "shuffling, which --no-shuffle turns off,"
                          : "--" + replaced(key, '_', '-');
}

/// Compares a job with the record of the run that it is to continue.
class RecipeChanges {
 public:
  RecipeChanges(const Job& job, const RunRecord& before, const RunRecord& now)
      : job_(job), before_(before), now_(now) {}

  /// Why the job is a different run, or nothing if it is the same.
  std::string obstacle() const {
    const Settings& settings = job_.settings;
    if (changed("model")) {
      return "the model is different. It" + change(before_.identity, now_.identity, "model");
    }
    if (changed("first_weights")) {
      return differs("model") || differs("model_folder")
                 ? "the model is different. The run did not start from --model " + job_.model.name
                 : "the model is different. The files of " + job_.model.name +
                       " have changed since the run began";
    }
    for (const char* key : {"lora", "lora_tokens"}) {
      if (differs(key)) {
        return option_change(key);
      }
    }
    if (differs("slices") && settings.layout.slice_count() == 1) {
      return slices_change() +
             ". A split model cannot be made whole, but one rank can run its slices";
    }
    if (differs("slices") && (settings.optimizer.kind == OptimizerKind::adafactor ||
                              settings.optimizer.kind == OptimizerKind::adamw8)) {
      return concat(slices_change(), ". The state of ", name_of(settings.optimizer.kind),
                    " cannot be cut anew, so use --pipeline or --zero");
    }
    if (now_.identity.contains("reference") && !before_.identity.contains("reference")) {
      return "its records now read as preferences, but it did not train by DPO. To go on as "
             "before, "
             "name its answers, as with --messages-column messages";
    }
    if (changed("teacher")) {
      return "--teacher is different, or its files have changed";
    }
    if (changed("reference") && !changed("data")) {
      return "DPO compares with the model that the run started from, but " + job_.model.name +
             " is another, or has changed";
    }
    if (changed("records")) {
      return before_.identity.contains("records") && job_.prompts
                 ? "the data is different"
                 : "one of the two runs has a reward, and the other none";
    }
    if (changed("labels")) {
      return "the labels are different";
    }
    if (changed("trainable")) {
      return concat(settings.adapts() ? "--lora-targets or " : "",
                    "--freeze is different. It left ", text(before_.identity, "trainable"),
                    " parameters to train, but now leaves ", job_.trainable);
    }
    if (changed("data") && !has_new_sources() && !is_read_anew()) {
      for (const char* key : {"system", "prompt_column", "answer_column", "text_column",
                              "label_column", "train_on", "date"}) {
        if (differs(key) && before_.version == RunRecord::current_version) {
          return "the data is different, since " + option_change(key);
        }
      }
      return concat("the data is different. It was ", text(before_.identity, "data"), ", but ",
                    job_.data.train.name(), " has ", text(now_.identity, "data"));
    }
    if (differs("base_type")) {
      return concat("--base-type was ", before_.config.value("base_type", "exact"), ", but is now ",
                    name_of(settings.build.base_type.value()));
    }
    const bool kept = before_.config.value("sync_every", 1) > 1;
    if (kept != (settings.sync_every > 1)) {
      return option_change("sync_every") + ", and DiLoCo keeps other state than a plain run";
    }
    if ((before_.config.value("compress", "none") != "none") != settings.sharding.compress) {
      return option_change("compress") + ", and islands that compress keep their rounding errors";
    }
    if ((kept || settings.sharding.compress) && differs("islands")) {
      return option_change("islands") + ", and each island has state of its own";
    }
    // These set the order of the data, or the meaning of the optimizer's state.
    for (const char* key :
         {"lora_alpha", "context", "batch", "seed", "shuffle", "optimizer", "beta1", "beta2",
          "momentum", "precision", "half_grads", "weight_decay", "from_scratch"}) {
      if (differs(key)) {
        return option_change(key);
      }
    }
    return "";
  }

  /// Tells of the changes that alter the result, but with which the run can go on.
  void note_the_rest() const {
    if (has_new_sources()) {
      note(
          "The library's own sources have changed since this run began. It goes on with the new "
          "ones");
    } else if (changed("data")) {
      note("The run goes on with other tokens: this version of Lockstep reads the run's data ",
           "differently, as CHANGELOG.md says, or else the files have changed. It was ",
           text(before_.identity, "data"), ", and is ", text(now_.identity, "data"),
           " from here on");
    }
    if (differs("slices")) {
      note(slices_change(), " from here on, which changes the rounding");
    }
    if (differs("reward_command_hash")) {
      note("The reward, or the directory that it runs in, is another from here on");
    }
    if (differs("matmul")) {
      note("--matmul was ", before_.config.value("matmul", "fp32"), ", and is ",
           name_of(job_.settings.build.matmul), " from here on, which changes the rounding");
    }
    for (const char* key : {"steps", "lr", "min_lr", "warmup", "schedule", "clip", "micro_batch",
                            "dropout", "lora_dropout", "islands", "sync_every", "beta",
                            "teacher_type", "generations", "tokens"}) {
      if (differs(key)) {
        note(flag_of(key), " was ", text(before_.config, key), ", and is ", text(now_.config, key),
             " from here on");
      }
    }
  }

 private:
  bool changed(const char* key) const {
    return member(before_.identity, key) != member(now_.identity, key);
  }
  bool differs(const char* key) const {
    return member(before_.config, key) != member(now_.config, key);
  }

  static std::string text(const Json& values, const char* key) {
    const Json& value = member(values, key);
    if (value.is_null() || value.is_string()) {
      return value.is_null() ? "unset" : value.get<std::string>();
    }
    return value.is_number_float() ? exact_text(value.get<double>()) : brief(value);
  }

  static std::string change(const Json& before, const Json& now, const char* key) {
    return concat(" was ", text(before, key), ", but is now ", text(now, key));
  }

  std::string option_change(const char* key) const {
    return concat(flag_of(key), change(before_.config, now_.config, key));
  }

  std::string slices_change() const {
    return concat("--slices was ", before_.config.value("slices", 1), ", and --",
                  job_.settings.layout.slices ? "slices" : "tensor", " makes it ",
                  job_.settings.layout.slice_count());
  }

  /// A run with no --data learns the library's sources, which differ from version to version.
  bool has_new_sources() const {
    return changed("data") && job_.settings.data.empty() && !before_.config.contains("data") &&
           before_.config.contains("val") == now_.config.contains("val") &&
           !differs("val_fraction");
  }

  /// A run from before version 0.2 knows its data only by tokens that may have been read wrongly.
  /// So it goes on with files of the same names, unless they are of a kind that is read as ever.
  bool is_read_anew() const {
    const std::vector<std::filesystem::path>& data = job_.settings.data;
    const Json& earlier = member(before_.config, "data");
    const auto same_name = [](const Json& way, const std::filesystem::path& path) {
      return last_name(way.get<std::string>()) == last_name(path);
    };
    if (before_.version == RunRecord::current_version ||
        !std::equal(earlier.begin(), earlier.end(), data.begin(), data.end(), same_name) ||
        differs("val_fraction")) {
      return false;
    }
    constexpr std::size_t hashed_whole = std::size_t{1} << 26U;
    const bool plain = data.size() == 1 && is_regular(data[0]) && !job_.conversations() &&
                       (lower_extension(data[0]) == ".txt" || holds_tokens(data[0]));
    const bool has_bos = job_.model.tokenizer && job_.model.tokenizer->first_token();
    return !plain || has_bos || job_.data.train.tokens.size() > hashed_whole;
  }

  const Job& job_;
  const RunRecord& before_;
  const RunRecord& now_;
};

/// Carries the resumed run's progress into `record`, or refuses a job that is another run. With no
/// trained weights at stake, such a job simply starts anew.
void continue_record(RunRecord& record, const Job& job, RunFolder& folder) {
  const RunRecord& before = *folder.record();
  const std::string out = job.settings.out.path.string();
  const std::optional<Checkpoint>& saved = folder.checkpoint();
  std::error_code ignored;
  // The run's own folder has the config and the tokenizer, so the first one need not still exist.
  if (!job.settings.adapts() && before.identity.contains("first_weights") &&
      std::filesystem::equivalent(job.model.folder, folder.files(), ignored)) {
    record.identity["first_weights"] = before.identity["first_weights"];
  }
  const RecipeChanges changes(job, before, record);
  const std::string obstacle = changes.obstacle();
  if (saved && !obstacle.empty()) {
    fail("cannot resume ", saved->path.string(), ": ", obstacle,
         ". For a new run, give another --out");
  }
  const auto best = BestRecord::read(folder.files() / run_files::best);
  if (!obstacle.empty() && best && best->best.step > 0) {
    fail("cannot resume the run in ", out, ": ",
         before.config.empty() ? "it has no checkpoint, and no record of its options" : obstacle,
         ". Its best/ has the weights of step ", best->best.step,
         ". For a new run, give another --out, or --overwrite");
  }
  if (!saved) {
    note("There is no checkpoint in ", out, " to resume, so ",
         obstacle.empty() ? "the run starts again" : "a new run starts");
  }
  if (!obstacle.empty()) {
    folder.forget_run();
    return;
  }
  changes.note_the_rest();
  record.step = saved ? saved->info.step : 0;
  record.model_step = before.model_step;
  record.best = before.best;
}

void protect_teacher(const ModelSource& teacher, const Settings& settings,
                     const RunFolder& folder) {
  for (const Path& files : {teacher.folder, teacher.weights}) {
    if (std::error_code ignored; std::filesystem::equivalent(files, folder.path(), ignored)) {
      refuse_call("--out is the folder of --teacher, which the run would replace. Give another");
    }
    folder.protect(settings, files);
  }
}

}  // namespace

RunRecord starting_record(const Job& job, RunFolder& folder) {
  if (folder.path().empty()) {
    return {};
  }
  if (folder.first()) {
    folder.protect(job.settings, job.model.folder);
    if (!job.model.adapter.empty()) {
      folder.protect(job.settings, job.model.adapter);
      folder.protect(job.settings, job.model.weights);
    }
    if (job.teacher) {
      protect_teacher(*job.teacher, job.settings, folder);
    }
    if (const std::string& command = job.settings.objective.reward_command; !command.empty()) {
      remember_command(command);
    }
  }
  RunRecord record = record_of(job, folder.path());
  if (folder.record()) {
    continue_record(record, job, folder);
  } else if (job.settings.out.resume && folder.first()) {
    note("There is no checkpoint in ", job.settings.out.path.string(),
         " to resume, so a new run starts");
  }
  return record;
}

}  // namespace lockstep::trainer
