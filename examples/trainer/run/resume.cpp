#include "trainer/run/resume.hpp"

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "trainer/cli/flags.hpp"
#include "trainer/cli/numbers.hpp"
#include "trainer/job/model_source.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {
namespace {

using Config = nlohmann::json;

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

/// Whether a flag says what is trained, rather than where or on which ranks.
bool shapes_the_run(const Flag& flag) {
  return is_one_of(flag.group, {"Data", "Records", "Model", "Adapters", "Optimizer"}) ||
         is_one_of(flag.name, {"system", "save-every", "keep-checkpoints"});
}

std::string replaced(std::string name, char from, char to) {
  std::replace(name.begin(), name.end(), from, to);
  return name;
}

Config typed_value(const Flag& flag, const std::vector<std::string>& texts) {
  const std::string& kind = flag.value.placeholder;
  const std::string& text = texts.back();
  if (flag.value.many) {
    return texts;
  }
  if (kind.empty()) {
    return text == "true" || text == "1";
  }
  if (kind == "N") {
    return parse_count(text).value_or(0);
  }
  return kind == "X" ? Config(parse_real(text).value_or(0)) : Config(text);
}

/// The record's options as flags, with its paths as they are found today.
Flags flags_in(const RunRecord& record, const Path& folder) {
  Flags flags;
  const Config config = record.config_from(folder);
  for (const auto& [key, values] : config.items()) {
    std::string name = replaced(key, '_', '-');
    name = key == "model_folder" ? "model" : key == "chat_template_file" ? "chat-template" : name;
    if (key == "shuffle") {
      flags["no-shuffle"] = {values == true ? "false" : "true"};
    } else if (find_flag(name) != nullptr) {
      for (const Config& value : values) {  // One value is a range of one.
        flags[name].push_back(value.is_string() ? value.get<std::string>() : value.dump());
      }
    }
  }
  return flags;
}

/// A flag that is given takes the place of the recorded ones that it cannot go with.
void drop_displaced(const Settings& settings, Flags& saved) {
  const auto exclude = [&](std::initializer_list<const char*> given,
                           std::initializer_list<const char*> displaced) {
    if (std::any_of(given.begin(), given.end(),
                    [&](const char* name) { return settings.gave(name); })) {
      std::for_each(displaced.begin(), displaced.end(),
                    [&](const char* name) { saved.erase(name); });
    }
  };
  exclude({"epochs", "steps"}, {"epochs", "steps"});
  exclude({"val", "val-fraction"}, {"val", "val-fraction"});
  exclude({"text-column", "messages-column", "as-text"}, {"prompt-column", "answer-column"});
  exclude({"prompt-column", "answer-column", "text-column", "messages-column", "as-text"},
          {"text-column", "messages-column", "as-text"});
  if (!is_preset(settings.model)) {
    exclude({"model"}, {"layers", "heads", "width"});
  }
}

Settings merged_settings(const Settings& settings, Flags saved) {
  drop_displaced(settings, saved);
  Flags flags = settings.given;
  flags.merge(saved);
  Settings merged = read_settings(flags);
  merged.backend = settings.backend;
  merged.remote = settings.remote;
  merged.world = settings.world;
  return merged;
}

/// After a checkpoint, the run's own folder serves wherever it can, so the first model and template
/// need not still exist.
void prefer_own_files(const Settings& settings, Flags& saved) {
  const Path own = last_run_in(settings.out);
  const bool adapts = saved.contains("lora");  // Then the checkpoint does not have the base.
  const Path first = saved["model"].front();
  if (!adapts && !is_preset(first)) {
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

RunOptions run_options(const Settings& settings, const Job& job,
                       const std::optional<RunRecord>& before) {
  RunOptions options;
  options.config["given"] = Config::array();
  for (const auto& [name, texts] : settings.given) {
    const Flag& flag = *find_flag(name);
    if (!shapes_the_run(flag)) {
      continue;
    }
    options.config["given"].push_back(name);
    // The library records these in its own way.
    if (!is_one_of(name, {"data", "val", "model", "chat-template", "no-shuffle", "base-type"})) {
      options.config[replaced(name, '-', '_')] = typed_value(flag, texts);
    }
  }
  if (!settings.from_scratch) {
    options.config.erase("from_scratch");
  }
  if (job.conversations()) {
    options.config["date"] = settings.date;
  }
  if (before && settings.data.empty() && !before->config.contains("data") &&
      before->config.contains("val") == !settings.val.empty() &&
      before->config.value("val_fraction", Config()) ==
          options.config.value("val_fraction", Config()) &&
      before->identity.value("data", "") != job.batches->fingerprint()) {
    options.check_data = false;
    note(
        "The library's own sources have changed since this run began. It goes on with the new "
        "ones");
  }
  return options;
}

Settings resumed_settings(const Settings& settings, const std::optional<RunRecord>& record,
                          const std::optional<Checkpoint>& checkpoint) {
  if (!record || record->config.empty()) {
    if (std::none_of(settings.given.begin(), settings.given.end(),
                     [](const auto& flag) { return shapes_the_run(*find_flag(flag.first)); })) {
      fail("there is no run in ", settings.out.string(),
           " to resume. To start one, give its --model and --data");
    }
    return settings;
  }
  Flags saved = flags_in(*record, settings.out);
  if (!saved.contains("model") || saved["model"].front().empty()) {
    fail("cannot resume ", settings.out.string(), ": lockstep train did not write it");
  }
  if (checkpoint) {
    saved.erase("epochs");  // They are in the steps.
    prefer_own_files(settings, saved);
  } else if (const Config given = record->config.value("given", Config()); given.is_array()) {
    // The defaults are worked out again, since they follow whatever is changed now.
    std::erase_if(saved, [&](const auto& flag) {
      return flag.first != "date" &&
             std::find(given.begin(), given.end(), Config(flag.first)) == given.end();
    });
  }
  Settings merged = merged_settings(settings, saved);
  if (checkpoint && merged.lora && record->config.contains("lora_tokens")) {
    merged.lora_tokens = record->config["lora_tokens"].get<std::vector<std::int32_t>>();
  }
  std::error_code ignored;
  merged.continues_own_model =
      !merged.lora && !is_preset(merged.model) &&
      std::filesystem::equivalent(merged.model, last_run_in(settings.out), ignored);
  return merged;
}

Settings with_run_reading(const Settings& settings) {
  const std::optional<RunRecord> record = detail::record_of_model(settings.model);
  if (!record) {
    return settings;
  }
  Flags saved = flags_in(*record, settings.model);
  std::erase_if(saved, [](const auto& flag) {
    return !flag.first.ends_with("-column") &&
           !is_one_of(flag.first, {"train-on", "date", "skip-long"});
  });
  Settings merged = merged_settings(settings, saved);
  merged.columns_from_run =
      std::none_of(settings.given.begin(), settings.given.end(),
                   [](const auto& flag) { return flag.first.ends_with("-column"); });
  return merged;
}

}  // namespace lockstep::trainer
