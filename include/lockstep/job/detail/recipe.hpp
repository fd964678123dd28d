#pragma once

// What a checkpoint remembers of its run's options, data and model, so that a resume can tell when
// it is given a different run. An option is stored as the lockstep program's flag for it.

#include <algorithm>
#include <filesystem>
#include <map>
#include <string>
#include <system_error>

#include "lockstep/io/checkpoint.hpp"
#include "lockstep/job/job.hpp"
#include "lockstep/job/locked_folder.hpp"
#include "lockstep/report/numbers.hpp"

namespace lockstep::detail {

using Recipe = std::map<std::string, std::string>;

/// Defaults are kept too, so that the program can resume with more steps and the same warmup.
inline Recipe recipe_of(const Job& job) {
  const JobOptions& options = job.options;
  Recipe recipe{{"data", job.batches->fingerprint()},
                {"model", job.model.description()},
                {"trainable", std::to_string(job.trainable)},
                {"--context", std::to_string(options.context)},
                {"--batch", std::to_string(options.batch)},
                {"--micro-batch", std::to_string(options.micro_batch)},
                {"--steps", std::to_string(options.steps)},
                {"--seed", std::to_string(options.seed)},
                {"--no-shuffle", options.shuffle ? "false" : "true"},
                {"--optimizer", concat(name_of(options.optimizer))},
                {"--lr", exact_text(options.lr.value())},
                {"--warmup", std::to_string(options.warmup.value())},
                {"--schedule", concat(name_of(options.schedule))},
                {"--beta1", exact_text(options.beta1)},
                {"--beta2", exact_text(options.beta2)},
                {"--momentum", exact_text(options.momentum)},
                {"--weight-decay", exact_text(options.weight_decay.value())},
                {"--clip", exact_text(options.clip)},
                {"--precision", concat(name_of(options.precision))},
                {"--half-grads", options.half_grads ? "true" : "false"}};
  if (!job.model.weights.empty()) {
    recipe["first weights"] = job.model.fingerprint();
  }
  // The types that lose nothing all give the same bits, so a run may change between those.
  if (const BaseType type = options.base_type.value();
      type != BaseType::f32 && type != job.model.exact_base_type()) {
    recipe["--base-type"] = name_of(type);
  }
  if (options.lora) {
    recipe["--lora"] = std::to_string(*options.lora);
    const AdapterOptions adapters{.rank = *options.lora, .alpha = options.lora_alpha};
    recipe["--lora-alpha"] = exact_text(adapters.alpha_or_default());
  }
  if (options.slice_count() > 1) {
    recipe["--slices"] = std::to_string(options.slice_count());
  }
  if (options.dropout) {
    recipe["--dropout"] = exact_text(*options.dropout);
  }
  if (options.lora_dropout) {
    recipe["--lora-dropout"] = exact_text(*options.lora_dropout);
  }
  return recipe;
}

inline std::string entry_of(const Recipe& recipe, const std::string& key) {
  const auto found = recipe.find(key);
  return found == recipe.end() ? "unset" : found->second;
}

/// JobOptions::micro_batch for the key --micro-batch.
inline std::string option_for(std::string key) {
  std::replace(key.begin(), key.end(), '-', '_');
  return "JobOptions::" + key.substr(2);
}

/// Throws unless `job`, whose recipe is `now`, continues the checkpoint's run, and notes each
/// change that it may make. Returns the recipe for the checkpoints to come.
inline Recipe continue_recipe(const Job& job, Recipe now, const Checkpoint& checkpoint,
                              bool check_data) {
  const JobOptions& options = job.options;
  const Recipe& before = checkpoint.info.notes;
  std::error_code ignored;
  // The run's own folder has the config and the tokenizer, so the first one need not still exist.
  if (!options.lora && before.contains("first weights") &&
      std::filesystem::equivalent(job.model.folder, options.out, ignored)) {
    now["first weights"] = before.at("first weights");
  }
  const auto differs = [&](const std::string& key) {
    return entry_of(before, key) != entry_of(now, key);
  };
  const auto refuse = [&](const std::string& cause) {
    fail("cannot resume ", with_folder_name(checkpoint.path, options.out), ": ", cause,
         ". For a new run, give another JobOptions::out");
  };
  const auto change = [&](const std::string& key) {
    return concat(" was ", entry_of(before, key), ", but is now ", entry_of(now, key));
  };
  if (differs("model")) {
    refuse("the model is different. It" + change("model"));
  }
  if (differs("first weights") && before.contains("--model") && !differs("--model")) {
    refuse("the model is different. The files of " + job.model.name +
           " have changed since the run began");
  }
  if (differs("first weights")) {
    refuse("the model is different. The run did not start from the ModelSource " + job.model.name);
  }
  if (differs("--lora")) {
    refuse("JobOptions::lora" + change("--lora"));
  }
  if (differs("--slices")) {
    const std::string slices = before.contains("--slices") ? before.at("--slices") : "1";
    const std::string was = concat("JobOptions::slices was ", slices,
                                   ", and JobOptions::", options.slices ? "slices" : "tensor",
                                   " makes it ", options.slice_count());
    if (options.slice_count() == 1) {
      refuse(was + ". A split model cannot be made whole, but one rank can run its slices");
    }
    if (options.optimizer == OptimizerKind::adafactor ||
        options.optimizer == OptimizerKind::adamw8) {
      refuse(concat(was, ". The state of ", name_of(options.optimizer),
                    " cannot be cut anew, so use JobOptions::pipeline or JobOptions::zero"));
    }
    note(options, was, " from here on, which changes the rounding");
  }
  if (differs("trainable")) {
    refuse(concat(options.lora ? "JobOptions::lora_targets or " : "",
                  "JobOptions::freeze is different. It left ", entry_of(before, "trainable"),
                  " parameters to train, but now leaves ", job.trainable));
  }
  if (check_data && differs("data")) {
    refuse(concat("the data is different. It was ", entry_of(before, "data"), ", but ",
                  job.data.train.name(), " has ", now["data"]));
  }
  if (differs("--base-type")) {
    refuse(concat("JobOptions::base_type was ",
                  before.contains("--base-type") ? before.at("--base-type") : "exact",
                  ", but is now ", name_of(options.base_type.value())));
  }
  // These set the order of the data, or the meaning of the optimizer's state.
  for (const char* key : {"--lora-alpha", "--context", "--batch", "--seed", "--no-shuffle",
                          "--optimizer", "--beta1", "--beta2", "--momentum", "--precision",
                          "--half-grads", "--weight-decay", "--from-scratch"}) {
    if (differs(key)) {
      refuse(option_for(key) + change(key));
    }
  }
  // These change the result, but the run can go on.
  for (const char* key : {"--steps", "--lr", "--min-lr", "--warmup", "--schedule", "--clip",
                          "--micro-batch", "--dropout", "--lora-dropout"}) {
    if (differs(key)) {
      note(options, option_for(key), " was ", entry_of(before, key), ", and is ",
           entry_of(now, key), " from here on");
    }
  }
  return now;
}

}  // namespace lockstep::detail
