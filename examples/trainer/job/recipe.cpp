#include "trainer/job/recipe.hpp"

#include <map>
#include <sstream>
#include <string>
#include <system_error>
#include <vector>

#include "trainer/cli/flags.hpp"
#include "trainer/job/model_source.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {
namespace {

/// Those that the library's own recipe does not hold.
Flags flags_to_keep(const Settings& settings, const Job& job) {
  const auto absolute = [](const Path& path) { return std::filesystem::absolute(path).string(); };
  // A resume of adapters reads the base again, so a hub name stays one.
  const bool by_name = is_preset(settings.model) ||
                       (job.options.lora && !std::filesystem::is_directory(settings.model));
  Flags flags{{"model", {by_name ? settings.model : absolute(settings.model)}},
              {"as-text", {settings.as_text ? "true" : "false"}}};
  if (settings.min_lr) {  // Otherwise it follows --lr.
    flags["min-lr"] = {exact_text(*settings.min_lr)};
  }
  if (settings.from_scratch) {
    flags["from-scratch"] = {"true"};
  }
  if (job.conversations()) {
    flags["date"] = {settings.date};
  }
  for (const Path& path : settings.data) {
    flags["data"].push_back(absolute(path));
  }
  if (!settings.val.empty()) {
    flags["val"] = {absolute(settings.val)};
  }
  for (const char* name :
       {"val-fraction", "layers", "heads", "width", "freeze", "save-every", "keep-checkpoints",
        "eval-every", "eval-batches", "encoding", "text-column", "prompt-column", "answer-column",
        "train-on", "lora-targets"}) {
    if (settings.gave(name)) {
      flags[name] = settings.given.at(name);
    }
  }
  return flags;
}

}  // namespace

RunOptions run_options(const Settings& settings, const Job& job,
                       const std::optional<Checkpoint>& checkpoint) {
  RunOptions options;
  for (const auto& [name, texts] : flags_to_keep(settings, job)) {
    std::string& joined = options.notes["--" + name];
    for (const std::string& text : texts) {
      joined += joined.empty() ? text : '\0' + text;
    }
  }
  if (checkpoint && settings.data.empty()) {
    std::map<std::string, std::string> before = checkpoint->info.notes;
    std::map<std::string, std::string> now = options.notes;
    if (!before.contains("--data") && before["--val"] == now["--val"] &&
        before["--val-fraction"] == now["--val-fraction"] &&
        before["data"] != job.batches->fingerprint()) {
      options.check_data = false;
      note(
          "The library's own sources have changed since this run began. It goes on with the new "
          "ones");
    }
  }
  return options;
}

std::optional<Checkpoint> checkpoint_to_resume(const Settings& settings) {
  return settings.resume ? find_checkpoint(settings.out / run_files::checkpoints) : std::nullopt;
}

Settings inherit_flags(const Settings& settings, const Checkpoint& checkpoint) {
  Flags saved;
  for (const auto& [key, joined] : checkpoint.info.notes) {
    if (key.starts_with("--") && find_flag(key.substr(2)) != nullptr) {
      std::istringstream texts(joined);
      for (std::string text; std::getline(texts, text, '\0');) {
        saved[key.substr(2)].push_back(text);
      }
    }
  }
  if (!saved.contains("model")) {
    fail("cannot resume ", checkpoint.path.string(), ": lockstep train did not write it");
  }
  saved.try_emplace("as-text",
                    std::vector<std::string>{"true"});  // The first release had no other way.
  if (settings.gave("epochs")) {
    saved.erase("steps");
  }
  if (settings.gave("val") || settings.gave("val-fraction")) {
    saved.erase("val");
    saved.erase("val-fraction");
  }
  const bool adapts = saved.contains("lora");  // Then the checkpoint does not have the base.
  if (!is_preset(saved["model"].front()) && !adapts) {
    if (!settings.gave("model") && !std::filesystem::exists(settings.out / "config.json")) {
      fail("cannot resume: ", (settings.out / "config.json").string(),
           " is gone. To write it again, add --model with the folder that the run started from");
    }
    // It has the configuration and the tokenizer, so the first folder need not still exist.
    saved["model"] = {std::filesystem::absolute(settings.out).string()};
  }
  if (const Path first = saved["model"].front(); adapts && first.is_absolute() &&
                                                 !std::filesystem::exists(first) &&
                                                 is_adapter_folder(settings.out)) {
    // The run's own adapter names the base, and that name can be corrected.
    saved["model"] = {std::filesystem::absolute(settings.out).string()};
  }
  if (settings.gave("model") && !is_preset(settings.model)) {
    std::erase_if(saved, [](const auto& flag) {
      return flag.first == "layers" || flag.first == "heads" || flag.first == "width";
    });
  }
  Flags flags = settings.given;
  flags.merge(saved);
  Settings merged = read_settings(flags);
  merged.backend = settings.backend;
  merged.remote = settings.remote;
  merged.world = settings.world;
  std::error_code ignored;
  merged.continues_own_model = !adapts && !is_preset(merged.model) &&
                               std::filesystem::equivalent(merged.model, settings.out, ignored);
  return merged;
}

}  // namespace lockstep::trainer
