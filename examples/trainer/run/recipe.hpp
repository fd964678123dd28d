#pragma once

// What a run records of its options, data and model, and which of them a resume may change.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

#include "lockstep/train/run_record.hpp"
#include "trainer/job/job.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {

/// Where the model and the data are, seen from `out`.
inline Json sources_of(const Job& job, const std::filesystem::path& out) {
  const JobOptions& options = job.options;
  const auto way = [&](const std::filesystem::path& path) {
    return portable_path(path, out).string();
  };
  Json config = Json::object();
  if (job.model.folder.empty() || !job.model.hub_name.empty()) {
    config["model"] = job.model.name;
  } else {
    config["model_folder"] =
        way(job.model.name.empty() ? job.model.folder.string() : job.model.name);
  }
  for (const std::filesystem::path& path : options.data) {
    config["data"].push_back(way(path));
  }
  if (!options.val.empty()) {
    config["val"] = way(options.val);
  }
  if (options.chat_template == "chatml") {
    config["chat_template"] = options.chat_template;
  } else if (!options.chat_template.empty()) {
    config["chat_template_file"] = way(options.chat_template);
  }
  return config;
}

/// The record of a run that has not started. Defaults are kept too, so that the program can resume
/// with more steps and the same warmup.
inline RunRecord record_of(const Job& job, const std::filesystem::path& out) {
  const JobOptions& options = job.options;
  RunRecord record{.config = {{"context", options.context},
                              {"batch", options.batch},
                              {"micro_batch", options.micro_batch},
                              {"steps", options.steps},
                              {"seed", options.seed},
                              {"shuffle", options.shuffle},
                              {"optimizer", name_of(options.optimizer)},
                              {"lr", options.lr.value()},
                              {"warmup", options.warmup.value()},
                              {"schedule", name_of(options.schedule)},
                              {"beta1", options.beta1},
                              {"beta2", options.beta2},
                              {"momentum", options.momentum},
                              {"weight_decay", options.weight_decay.value()},
                              {"clip", options.clip},
                              {"precision", name_of(options.precision)},
                              {"half_grads", options.half_grads}},
                   .identity = {{"data", job.batches->fingerprint()},
                                {"model", job.model.description()},
                                {"trainable", job.trainable}}};
  Json& config = record.config;
  config.update(sources_of(job, out));
  if (!job.model.weights.empty()) {
    record.identity["first_weights"] = job.model.fingerprint();
  }
  // The types that lose nothing all give the same bits, so a run may change between those.
  if (const BaseType type = options.base_type.value();
      type != BaseType::f32 && type != job.model.exact_base_type()) {
    config["base_type"] = name_of(type);
  }
  if (options.lora) {
    config["lora"] = *options.lora;
    config["lora_alpha"] =
        AdapterOptions{.rank = *options.lora, .alpha = options.lora_alpha}.alpha_or_default();
    config["lora_tokens"] = options.lora_tokens.value_or(std::vector<std::int32_t>());
  }
  if (options.slice_count() > 1) {
    config["slices"] = options.slice_count();
  }
  if (options.dropout) {
    config["dropout"] = *options.dropout;
  }
  if (options.lora_dropout) {
    config["lora_dropout"] = *options.lora_dropout;
  }
  return record;
}

inline std::string flag_of(std::string key) {
  std::replace(key.begin(), key.end(), '_', '-');
  return key == "shuffle" ? "shuffling, which --no-shuffle turns off," : "--" + key;
}

/// Compares a job with the record of the run that it is to continue.
class RecipeChanges {
 public:
  RecipeChanges(const Job& job, const RunRecord& before, const RunRecord& now)
      : job_(job), before_(before), now_(now) {}

  /// Why the job is a different run, or nothing if it is the same.
  std::string obstacle(bool check_data) const {
    const JobOptions& options = job_.options;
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
    if (differs("slices") && options.slice_count() == 1) {
      return slices_change() +
             ". A split model cannot be made whole, but one rank can run its slices";
    }
    if (differs("slices") && (options.optimizer == OptimizerKind::adafactor ||
                              options.optimizer == OptimizerKind::adamw8)) {
      return concat(slices_change(), ". The state of ", name_of(options.optimizer),
                    " cannot be cut anew, so use --pipeline or --zero");
    }
    if (changed("trainable")) {
      return concat(options.lora ? "--lora-targets or " : "", "--freeze is different. It left ",
                    text(before_.identity, "trainable"), " parameters to train, but now leaves ",
                    job_.trainable);
    }
    if (check_data && changed("data") && !is_read_anew()) {
      for (const char* key :
           {"system", "prompt_column", "answer_column", "text_column", "train_on", "date"}) {
        if (differs(key) && before_.version == RunRecord::current_version) {
          return "the data is different, since " + option_change(key);
        }
      }
      return concat("the data is different. It was ", text(before_.identity, "data"), ", but ",
                    job_.data.train.name(), " has ", text(now_.identity, "data"));
    }
    if (differs("base_type")) {
      return concat("--base-type was ", before_.config.value("base_type", "exact"), ", but is now ",
                    name_of(options.base_type.value()));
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
  void note_the_rest(bool check_data) const {
    if (check_data && changed("data")) {
      note("The run goes on with other tokens: this version of Lockstep reads the run's data ",
           "differently, as CHANGELOG.md says, or else the files have changed. It was ",
           text(before_.identity, "data"), ", and is ", text(now_.identity, "data"),
           " from here on");
    }
    if (differs("slices")) {
      note(slices_change(), " from here on, which changes the rounding");
    }
    for (const char* key : {"steps", "lr", "min_lr", "warmup", "schedule", "clip", "micro_batch",
                            "dropout", "lora_dropout"}) {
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
                  job_.options.slices ? "slices" : "tensor", " makes it ",
                  job_.options.slice_count());
  }

  /// A run from before version 0.2 knows its data only by tokens that may have been read wrongly.
  /// So it goes on with files of the same names, unless they are of a kind that is read as ever.
  bool is_read_anew() const {
    const std::vector<std::filesystem::path>& data = job_.options.data;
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

}  // namespace lockstep::trainer
