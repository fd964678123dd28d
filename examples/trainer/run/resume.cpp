#include <algorithm>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <system_error>
#include <vector>

#include "lockstep/data/portable_path.hpp"
#include "lockstep/io/hugging_face/adapter_config.hpp"
#include "lockstep/train/run_migration.hpp"
#include "trainer/cli/flags.hpp"
#include "trainer/job/model_source.hpp"
#include "trainer/run/known_commands.hpp"
#include "trainer/run/recipe.hpp"
#include "trainer/run/resume.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {
namespace {

/// The record's `config`, with each path as it is found today from `folder`.
Json config_from(const RunRecord& record, const Path& folder) {
  Json config = record.config;
  for (const char* key : {"data", "val", "model_folder", "teacher_folder", "chat_template_file"}) {
    if (!config.contains(key)) {
      continue;
    }
    for (Json& way : config[key]) {  // One string is a range of one.
      const std::vector<Path> places = places_of(way.get<std::string>(), folder);
      const auto found = std::find_if(places.begin(), places.end(), is_present);
      way = (found == places.end() ? places.front() : *found).string();
    }
  }
  return config;
}

/// The record's options as flags, with its paths as they are found today.
Flags flags_in(const RunRecord& record, const Path& folder) {
  Flags flags;
  const Json config = config_from(record, folder);
  for (const auto& [key, values] : config.items()) {
    std::string name = replaced(key, '_', '-');
    if (key.ends_with("_folder") || key == "chat_template_file") {
      name.erase(name.rfind('-'));
    }
    if (key == "shuffle") {
      flags["no-shuffle"] = {values == true ? "false" : "true"};
    } else if (find_flag(name) != nullptr && name != "reward-command") {
      for (const Json& value : values) {  // One value is a range of one.
        flags[name].push_back(value.is_string() ? value.get<std::string>() : value.dump());
      }
    }
  }
  return flags;
}

Settings merged_settings(const Settings& settings, Flags saved) {
  if (settings.gave("model") && !is_preset(settings.model.name)) {
    for (const char* size : {"layers", "heads", "width"}) {
      saved.erase(size);
    }
  }
  if (settings.gave("val-fraction")) {
    saved.erase("val");  // Even for 0, which is how a run goes on when that file is gone.
  }
  Settings merged = read_settings(overlay(settings.given, saved));
  merged.machine.backend = settings.machine.backend;
  merged.layout.remote = settings.layout.remote;
  merged.layout.world = settings.layout.world;
  return merged;
}

/// After a checkpoint, the run's own folder serves wherever it can, so the first model and template
/// need not still exist.
void prefer_own_files(const Settings& settings, const RunRecord& record, Flags& saved) {
  const Path own = last_run_in(settings.out.path);
  const bool adapts = saved.contains("lora");  // Then the checkpoint does not have the base.
  const Path first = saved["model"].front();
  if (record.identity.value("reference", "base") != "base") {
    if (first.is_absolute() && !std::filesystem::exists(first) && !settings.gave("model")) {
      fail("cannot resume: DPO compares with the model that the run started from, but ",
           first.string(), " is gone. Give it with --model");
    }
  } else if (!adapts && !is_preset(first)) {
    if (!settings.gave("model") && !std::filesystem::exists(own / "config.json")) {
      fail("cannot resume: ", (own / "config.json").string(),
           " is gone. To write it again, add --model with the folder that the run started from");
    }
    saved["model"] = {std::filesystem::absolute(own).string()};
  } else if (first.is_absolute() && !std::filesystem::exists(first) && is_adapter_folder(own)) {
    saved["model"] = {std::filesystem::absolute(own).string()};  // Its base can be corrected.
  }
  const Path chat_template = own / "chat_template.jinja";
  if (saved.contains("chat-template") && std::filesystem::exists(chat_template)) {
    saved["chat-template"] = {chat_template.string()};
  }
}

}  // namespace

Settings resumed_settings(const Settings& settings, const std::optional<RunRecord>& record,
                          const std::optional<Checkpoint>& checkpoint) {
  if (!record || record->config.empty()) {
    if (std::none_of(settings.given.begin(), settings.given.end(),
                     [](const auto& flag) { return shapes_the_run(*find_flag(flag.first)); })) {
      fail("there is no run in ", settings.out.path.string(),
           " to resume. To start one, give its --model and --data");
    }
    return settings;
  }
  Flags saved = flags_in(*record, settings.out.path);
  if (!saved.contains("model") || saved["model"].front().empty()) {
    fail("cannot resume ", settings.out.path.string(), ": lockstep train did not write it");
  }
  // Records leave out fp32, as all those from before the flag do. fp64 can have nothing else.
  if (!saved.contains("matmul") || settings.build.dtype == DType::float64) {
    saved["matmul"] = {"fp32"};
  }
  if (checkpoint) {
    saved.erase("epochs");  // They are in the steps.
    prefer_own_files(settings, *record, saved);
  } else if (const Json given = record->config.value("given", Json()); given.is_array()) {
    // The defaults are worked out again, since they follow whatever is changed now.
    std::erase_if(saved, [&](const auto& flag) {
      return flag.first != "date" &&
             std::find(given.begin(), given.end(), Json(flag.first)) == given.end();
    });
  }
  if (const std::string hash = record->config.value("reward_command_hash", "");
      !hash.empty() && !settings.objective.has_reward()) {
    const std::optional<std::string> command = recall_command(hash);
    if (!command) {
      refuse_call(
          "the run in ", settings.out.path.string(), " had a --reward-command, which its ",
          "folder does not keep. Give it again, or resume in the directory where you gave it");
    }
    saved["reward-command"] = {*command};
  }
  Settings merged = merged_settings(settings, saved);
  merged.objective.began_with_base = checkpoint && member(record->identity, "reference") == "base";
  if (checkpoint && merged.adapts() && record->config.contains("lora_tokens")) {
    merged.adapters.tokens = record->config["lora_tokens"].get<std::vector<std::int32_t>>();
    merged.has_adapter_tokens = true;
  }
  std::error_code ignored;
  merged.model.is_own_run =
      !merged.adapts() && !is_preset(merged.model.name) &&
      std::filesystem::equivalent(merged.model.name, last_run_in(settings.out.path), ignored);
  return merged;
}

Settings with_run_reading(const Settings& settings) {
  const std::optional<RunRecord> record = detail::record_of_model(settings.model.name);
  if (!record) {
    return settings;
  }
  const bool classifies = record->identity.contains("labels");
  Flags saved = flags_in(*record, settings.model.name);
  const bool has_reference = record->identity.value("reference", "base") != "base";
  const std::string start = has_reference && saved.contains("model") ? saved["model"].front() : "";
  std::erase_if(saved, [&](const auto& flag) {
    return !flag.first.ends_with("-column") && !(classifies && flag.first == "context") &&
           !jinja::is_one_of(flag.first, {"train-on", "date", "skip-long"});
  });
  Settings merged = merged_settings(settings, saved);
  if (const Json& beta = member(record->config, "beta");
      beta.is_number() && beta > 0 && !settings.gave("beta")) {
    merged.objective.beta = beta;
  }
  if (!settings.gave("reference") && !is_preset(start)) {
    merged.objective.reference = start;
    merged.objective.reference_fingerprint = record->identity.value("reference", "");
  }
  merged.reading.columns.optional =
      std::none_of(settings.given.begin(), settings.given.end(),
                   [](const auto& flag) { return flag.first.ends_with("-column"); });
  return merged;
}

}  // namespace lockstep::trainer
