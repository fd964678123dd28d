#include "trainer/job/model_source.hpp"

#include <algorithm>
#include <filesystem>
#include <vector>

#include "trainer/system/console.hpp"

namespace lockstep::trainer {
namespace {

ModelSource edited_preset(GPT2Config config, const Settings& settings) {
  config.layers = settings.layers.value_or(config.layers);
  config.heads = settings.heads.value_or(config.heads);
  config.width = settings.width.value_or(config.width);
  config.positions = std::max(config.positions, settings.context);
  if (config.width % config.heads != 0) {
    refuse_call("--width is ", config.width, ", but must be a multiple of --heads, which is ",
                config.heads);
  }
  ModelSource source{.config = config, .name = settings.model};
  set_dropout(source.config, 0);
  return source;
}

ModelSource open_folder(const Settings& settings) {
  ModelSource source = open_model(
      settings.model, {.from_scratch = settings.from_scratch || settings.continues_own_model});
  const bool adapts = !source.adapter.empty();
  const Path& latest = adapts ? source.adapter_weights : source.weights;
  if (!latest.empty() && latest != (adapts ? source.adapter : source.folder)) {
    const std::optional<RunRecord> record =
        read_run_record(adapts ? source.adapter : source.folder);
    const bool failed = record && record->state == RunState::failed;
    note("The run in ", settings.model,
         failed ? concat(" failed after step ", record->step) : " has not ended",
         ", so its weights are those in ", latest.string());
  }
  // A run that began by reading bytes goes on so. Its checkpoint checks that the data is the same.
  if (settings.resume && std::filesystem::exists(settings.out / run_files::checkpoints)) {
    source.reads_text = true;
  }
  if (!source.tokenizer) {
    for (const std::vector<Path>& paths : {settings.data, std::vector{settings.val}}) {
      if (!paths.empty() && !paths.front().empty() && holds_text(paths)) {
        source.require_text("text");
      }
    }
  }
  if (!source.tokenizer && source.reads_text && source.vocabulary() > 256) {
    note(settings.model, " has no tokenizer, so text is read as bytes");
  }
  return source;
}

bool names_files(const std::string& name) {
  return std::filesystem::exists(name) || find_in_hub_cache(name);
}

}  // namespace

bool is_preset(const std::string& name) {
  return GPT2Config::preset(name).has_value();
}

ModelSource model_to_train(const Settings& settings) {
  const std::string& name = settings.model;
  if (const std::optional<GPT2Config> preset = GPT2Config::preset(name)) {
    if (std::filesystem::exists(Path(name) / "config.json")) {
      note("--model ", name, " is the preset, from scratch. For the folder, write ./", name);
    } else if (find_in_hub_cache(name)) {
      note("--model ", name,
           " is the preset, from scratch. For the published weights, write openai-community/",
           name);
    }
    return edited_preset(*preset, settings);
  }
  if (is_hub_name(name) && name.find('/') == std::string::npos && !names_files(name)) {
    refuse_call("--model is ", name,
                ", but must be a folder, or tiny, small, gpt2, gpt2-medium or ", "gpt2-large. ",
                hub_advice(name));
  }
  for (const char* flag : {"layers", "heads", "width"}) {
    if (settings.gave(flag)) {
      refuse_call("--", flag, " changes a preset, but the model in ", name, " has its own sizes");
    }
  }
  return open_folder(settings);
}

ModelSource trained_model(const Settings& settings) {
  const std::string& name = settings.model;
  if (!settings.gave("model")) {
    refuse_call("--model is missing. Give a folder that train wrote, or a Hugging Face folder");
  }
  if (is_preset(name) && !names_files(name)) {
    refuse_call(
        "--model ", name, " is a preset, which has no trained weights. ",
        "Give a folder that train wrote, or a Hugging Face folder",
        name.starts_with("gpt2") ? ". For the published weights, run: hf download " + name : "");
  }
  return open_folder(settings);
}

}  // namespace lockstep::trainer
