#include "trainer/run/recipe.hpp"

#include <algorithm>
#include <array>
#include <sstream>
#include <system_error>
#include <vector>

#include "trainer/cli/flags.hpp"
#include "trainer/job/layout.hpp"
#include "trainer/job/options.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {
namespace {

/// These set the order of the data, or the meaning of the optimizer's state.
constexpr std::array fixed_flags{
    "base-type", "context",  "batch",     "seed",       "no-shuffle",   "optimizer",   "beta1",
    "beta2",     "momentum", "precision", "half-grads", "weight-decay", "from-scratch"};
/// These change the result, but the run can go on.
constexpr std::array free_flags{"steps", "lr",          "min-lr",  "warmup",      "schedule",
                                "clip",  "micro-batch", "dropout", "lora-dropout"};

/// Defaults are kept too, so that a longer --steps does not move the warmup.
Flags recipe_flags(const Settings& settings) {
  const auto whole = [](std::uint64_t value) { return std::to_string(value); };
  const auto absolute = [](const Path& path) { return std::filesystem::absolute(path).string(); };
  Flags flags{{"model", {is_preset(settings.model) ? settings.model : absolute(settings.model)}},
              {"context", {whole(settings.context)}},
              {"batch", {whole(settings.batch)}},
              {"micro-batch", {whole(settings.micro_batch)}},
              {"steps", {whole(settings.steps)}},
              {"seed", {whole(settings.seed)}},
              {"no-shuffle", {settings.no_shuffle ? "true" : "false"}},
              {"as-text", {settings.as_text ? "true" : "false"}},
              {"optimizer", {settings.optimizer}},
              {"lr", {exact_text(settings.lr)}},
              {"warmup", {whole(settings.warmup)}},
              {"schedule", {settings.schedule}},
              {"beta1", {exact_text(settings.beta1)}},
              {"beta2", {exact_text(settings.beta2)}},
              {"momentum", {exact_text(settings.momentum)}},
              {"weight-decay", {exact_text(settings.weight_decay)}},
              {"clip", {exact_text(settings.clip)}},
              {"precision", {settings.precision}},
              {"half-grads", {settings.half_grads ? "true" : "false"}}};
  if (settings.lora) {
    flags["lora"] = {whole(*settings.lora)};
    if (!std::filesystem::is_directory(settings.model)) {
      flags["model"] = {settings.model};  // A resume reads the base again, so a hub name stays one.
    }
  }
  if (settings.gave("min-lr")) {  // Otherwise it follows --lr.
    flags["min-lr"] = {exact_text(settings.min_lr)};
  }
  if (slices_of(settings) > 1) {
    flags["slices"] = {whole(slices_of(settings))};
  }
  if (settings.from_scratch) {
    flags["from-scratch"] = {"true"};
  }
  if (settings.conversations) {
    flags["date"] = {settings.date};
  }
  if (settings.dropout) {
    flags["dropout"] = {exact_text(*settings.dropout)};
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
        "train-on", "lora-alpha", "lora-dropout", "lora-targets"}) {
    if (settings.gave(name)) {
      flags[name] = settings.given.at(name);
    }
  }
  return flags;
}

std::string entry_of(const Recipe& recipe, const std::string& key) {
  const auto found = recipe.find(key);
  return found == recipe.end() ? "unset" : found->second;
}

}  // namespace

Recipe recipe_of(const Job& job) {
  Recipe recipe{{"data", job.batches->fingerprint()},
                {"model", job.model.description()},
                {"trainable", std::to_string(job.trainable)}};
  if (!job.model.weights.empty()) {
    recipe["first weights"] = job.model.fingerprint();
  }
  // The types that lose nothing all give the same bits, so a run may change between those.
  if (const BaseType type = base_type(job.settings);
      type != BaseType::f32 && type != job.model.exact_base_type()) {
    recipe["--base-type"] = job.settings.base_type;
  }
  for (const auto& [name, texts] : recipe_flags(job.settings)) {
    std::string& joined = recipe["--" + name];
    for (const std::string& text : texts) {
      joined += joined.empty() ? text : '\0' + text;
    }
  }
  return recipe;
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
  if (settings.gave("model") && !is_preset(settings.model)) {
    std::erase_if(saved, [](const auto& flag) {
      return flag.first == "layers" || flag.first == "heads" || flag.first == "width";
    });
  }
  Flags flags = settings.given;
  flags.merge(saved);
  Settings merged = read_settings(flags);
  merged.backend = settings.backend;
  merged.world = settings.world;
  std::error_code ignored;
  merged.continues_own_model = !adapts && !is_preset(merged.model) &&
                               std::filesystem::equivalent(merged.model, settings.out, ignored);
  return merged;
}

Recipe continue_recipe(const Job& job, const Checkpoint& checkpoint) {
  const Recipe& before = checkpoint.info.notes;
  Recipe now = recipe_of(job);
  if (job.settings.continues_own_model && before.contains("first weights")) {
    now["first weights"] = before.at("first weights");
  }
  const auto differs = [&](const std::string& key) {
    return entry_of(before, key) != entry_of(now, key);
  };
  const auto refuse = [&](const auto&... cause) {
    fail("cannot resume ", checkpoint.path.string(), ": ", cause...,
         ". For a new run, give another --out");
  };
  if (differs("model")) {
    refuse("the model is different. It was ", entry_of(before, "model"), ", but is now ",
           now["model"]);
  }
  if (differs("first weights")) {
    refuse("the model is different. The run did not start from --model ", job.settings.model);
  }
  if (differs("--lora")) {
    refuse("--lora was ", entry_of(before, "--lora"), ", but is now ", entry_of(now, "--lora"));
  }
  if (differs("--slices")) {
    refuse("--slices was ", before.contains("--slices") ? before.at("--slices") : "1",
           ", but is now ", slices_of(job.settings),
           ". --tensor may be any divisor of the run's --slices");
  }
  if (differs("trainable")) {
    refuse(job.settings.lora ? "--lora-targets or " : "", "--freeze is different. It left ",
           entry_of(before, "trainable"), " parameters to train, but now leaves ",
           now["trainable"]);
  }
  const bool reads_own_sources = !before.contains("--data") && !now.contains("--data");
  if (differs("data") && reads_own_sources && !differs("--val") && !differs("--val-fraction")) {
    note(
        "The library's own sources have changed since this run began. It goes on with the new "
        "ones");
  } else if (differs("data")) {
    refuse("the data is different. It was ", entry_of(before, "data"), ", but ",
           job.data.train.name(), " has ", now["data"]);
  }
  for (const std::string name : fixed_flags) {
    if (const std::string flag = "--" + name; differs(flag)) {
      refuse(flag, " was ", entry_of(before, flag), ", but is now ", entry_of(now, flag));
    }
  }
  for (const std::string name : free_flags) {
    if (const std::string flag = "--" + name; differs(flag)) {
      note(flag, " was ", entry_of(before, flag), ", and is ", entry_of(now, flag),
           " from here on");
    }
  }
  return now;
}

}  // namespace lockstep::trainer
