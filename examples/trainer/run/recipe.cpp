#include "trainer/run/recipe.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <vector>

#include "lockstep/chat/jinja/strings.hpp"
#include "lockstep/data/portable_path.hpp"
#include "lockstep/io/checksum.hpp"
#include "lockstep/io/hugging_face/adapter_config.hpp"
#include "trainer/cli/numbers.hpp"
#include "trainer/run/known_commands.hpp"

namespace lockstep::trainer {

bool shapes_the_run(const Flag& flag) {
  return jinja::is_one_of(flag.group,
                          {"Data", "Records", "Model", "Adapters", "Objectives", "Optimizer"}) ||
         jinja::is_one_of(flag.name, {"system", "tokens", "save-every", "keep-checkpoints",
                                      "islands", "sync-every", "compress"});
}

std::string replaced(std::string name, char from, char to) {
  std::replace(name.begin(), name.end(), from, to);
  return name;
}

namespace {

Json json_of(const Flag& flag, const std::vector<std::string>& texts) {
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
  return kind == "X" ? Json(parse_real(text).value_or(0)) : Json(text);
}

}  // namespace

Json given_flags(const Settings& settings) {
  Json config{{"given", Json::array()}};
  for (const auto& [name, texts] : settings.given) {
    const Flag& flag = *find_flag(name);
    if (!shapes_the_run(flag)) {
      continue;
    }
    config["given"].push_back(name);
    // These are recorded in another form.
    if (!jinja::is_one_of(name, {"data", "val", "model", "chat-template", "no-shuffle", "base-type",
                                 "matmul", "teacher", "reward-command", "tokens"})) {
      config[replaced(name, '-', '_')] = json_of(flag, texts);
    }
  }
  if (!settings.model.from_scratch) {
    config.erase("from_scratch");
  }
  return config;
}

namespace {

/// Where the model and the data are, seen from `out`.
Json sources_of(const Job& job, const std::filesystem::path& out) {
  const Settings& settings = job.settings;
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
  if (const std::optional<ModelSource>& teacher = job.teacher) {
    const bool on_hub = !teacher->hub_name.empty();
    config[on_hub ? "teacher" : "teacher_folder"] = on_hub ? teacher->name : way(teacher->name);
  }
  for (const std::filesystem::path& path : settings.data) {
    config["data"].push_back(way(path));
  }
  if (!settings.reading.validation.empty()) {
    config["val"] = way(settings.reading.validation);
  }
  if (settings.reading.chat_template == "chatml") {
    config["chat_template"] = settings.reading.chat_template;
  } else if (!settings.reading.chat_template.empty()) {
    config["chat_template_file"] = way(settings.reading.chat_template);
  }
  return config;
}

void record_objective(const Job& job, RunRecord& record) {
  const ObjectiveSettings& objective = job.settings.objective;
  if (job.objective() == Objective::preferences) {
    record.config["beta"] = objective.beta;
    record.identity["reference"] =
        job.reference_is_base() ? "base" : fingerprint_with_adapter(job.model);
  } else if (job.teacher) {
    record.identity["teacher"] = fingerprint_with_adapter(*job.teacher);
  } else if (job.prompts) {
    record.config["generations"] = objective.generations;
    record.config["tokens"] = job.settings.sampling.tokens;
    record.identity["records"] = job.prompts->fingerprint();
    if (!objective.reward_command.empty()) {
      record.config["reward_command_hash"] = command_hash(objective.reward_command);
    }
  }
}

}  // namespace

std::string fingerprint_with_adapter(const ModelSource& model) {
  std::string text = model.fingerprint();
  if (model.checkpoint) {
    text += concat(" ", hash_text(model.checkpoint->checksums()));
  } else if (!model.adapter.empty()) {
    text += " " + checksum_of(open_regular(model.adapter_weights / adapter_weights_file));
  }
  return text;
}

RunRecord record_of(const Job& job, const std::filesystem::path& out) {
  const Settings& settings = job.settings;
  RunRecord record{.config = {{"context", settings.batching.context},
                              {"batch", settings.batching.batch},
                              {"micro_batch", settings.batching.micro_batch},
                              {"steps", settings.loop.steps},
                              {"seed", settings.build.seed},
                              {"shuffle", settings.batching.shuffle},
                              {"optimizer", name_of(settings.optimizer.kind)},
                              {"lr", settings.schedule.lr},
                              {"warmup", settings.schedule.warmup},
                              {"schedule", settings.decay},
                              {"beta1", settings.optimizer.beta1},
                              {"beta2", settings.optimizer.beta2},
                              {"momentum", settings.optimizer.momentum},
                              {"weight_decay", settings.optimizer.weight_decay},
                              {"clip", settings.loop.clip},
                              {"precision", settings.precision()},
                              {"half_grads", settings.sharding.half_grads}},
                   .identity = {{"data", job.batches->fingerprint()},
                                {"model", job.model.description()},
                                {"trainable", job.trainable}}};
  Json& config = record.config;
  config.update(sources_of(job, out));
  const Json given = given_flags(settings);
  config.insert(given.begin(), given.end());
  if (job.conversations()) {
    config["date"] = settings.reading.date;
  }
  record_objective(job, record);
  if (job.classifies()) {
    record.identity["labels"] = job.data.labels;
  }
  if (!job.model.weights.empty()) {
    record.identity["first_weights"] = job.model.fingerprint();
  }
  // The types that lose nothing all give the same bits, so a run may change between those.
  if (const BaseType type = settings.build.base_type.value();
      type != BaseType::f32 && type != job.model.exact_base_type()) {
    config["base_type"] = name_of(type);
  }
  if (settings.build.matmul != Matmul::fp32) {
    config["matmul"] = name_of(settings.build.matmul);
  }
  if (settings.adapts()) {
    config["lora"] = settings.adapters.rank;
    config["lora_alpha"] = settings.adapters.alpha_or_default();
    config["lora_tokens"] = settings.adapters.tokens;
  }
  if (settings.layout.slice_count() > 1) {
    config["slices"] = settings.layout.slice_count();
  }
  return record;
}

}  // namespace lockstep::trainer
