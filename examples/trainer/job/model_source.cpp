#include <algorithm>
#include <filesystem>
#include <vector>

#include "lockstep/chat/chat_template.hpp"
#include "lockstep/io/hugging_face/hub_cache.hpp"
#include "lockstep/train/latest_weights.hpp"
#include "lockstep/train/open_model.hpp"
#include "lockstep/train/run_migration.hpp"
#include "trainer/job/checks.hpp"
#include "trainer/job/download.hpp"
#include "trainer/job/model_source.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {
namespace {

ModelSource edited_preset(GPT2Config config, const Settings& settings) {
  config.layers = settings.model.layers.value_or(config.layers);
  config.heads = settings.model.heads.value_or(config.heads);
  config.width = settings.model.width.value_or(config.width);
  config.positions = std::max(config.positions, settings.batching.context);
  if (config.width % config.heads != 0) {
    refuse_call("--width is ", config.width, ", but must be a multiple of --heads, which is ",
                config.heads);
  }
  ModelSource source{.config = config, .name = settings.model.name};
  set_dropout(source.config, 0);
  return source;
}

ModelSource fetch_and_open(const ModelChoice& model) {
  const bool from_scratch = model.from_scratch || model.is_own_run;
  const Path folder = fetched_folder(model.name, !from_scratch && !model.only_planned);
  if (!model.only_planned || is_folder(model.name)) {
    return open_model(model.name, {.from_scratch = from_scratch});
  }
  ModelSource source = open_model(folder, {.from_scratch = from_scratch});  // It may lack weights.
  source.name = source.hub_name = model.name;
  return source;
}

ModelSource open_folder(const Settings& settings) {
  ModelSource source = fetch_and_open(settings.model);
  const bool adapts = !source.adapter.empty();
  const Path& latest = adapts ? source.adapter_weights : source.weights;
  if (!latest.empty() && latest != (adapts ? source.adapter : source.folder)) {
    const std::optional<RunRecord> record =
        read_run_record(adapts ? source.adapter : source.folder);
    const bool failed = record && record->state == RunState::failed;
    note("The run in ", settings.model.name,
         failed ? concat(" failed after step ", record->step) : " has not ended",
         ", so its weights are those in ", latest.string());
  }
  // A run that began by reading bytes goes on so. Its checkpoint checks that the data is the same.
  if (resumes_checkpoint(settings) || settings.model.is_copy) {
    source.reads_text = true;
  }
  if (!source.tokenizer) {
    for (const std::vector<Path>& paths :
         {settings.data, std::vector{settings.reading.validation}}) {
      if (!paths.empty() && !paths.front().empty() && holds_text(paths)) {
        source.require_text("text");
      }
    }
  }
  if (!source.tokenizer && source.reads_text && source.vocabulary() > 256) {
    note(settings.model.name, " has no tokenizer, so text is read as bytes");
  }
  return source;
}

bool names_files(const std::string& name) {
  return std::filesystem::exists(name) || find_in_hub_cache(name);
}

}  // namespace

bool holds_text(const std::vector<Path>& paths) {
  const std::vector<CorpusFile> files = list_corpus(paths);
  return std::any_of(files.begin(), files.end(),
                     [](const CorpusFile& file) { return !file.holds_tokens; });
}

bool is_preset(const std::string& name) {
  return GPT2Config::preset(name).has_value();
}

ModelSource model_to_train(const Settings& settings) {
  const std::string& name = settings.model.name;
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
  const std::string& name = settings.model.name;
  if (!settings.gave("model")) {
    refuse_call("--model is missing. Give a folder that train wrote, or a Hugging Face folder");
  }
  if (is_preset(name) && !names_files(name)) {
    refuse_call("--model ", name, " is a preset, which has no trained weights. ",
                "Give a folder that train wrote, or a Hugging Face folder",
                name.starts_with("gpt2")
                    ? ". For the published weights, write openai-community/" + name
                    : "");
  }
  return open_folder(settings);
}

ModelSource other_model(const Settings& settings, std::string_view flag, const std::string& name) {
  if (is_preset(name) && !names_files(name)) {
    refuse_call("--", flag, " ", name, " is a preset, which has no trained weights");
  }
  return fetch_and_open({.name = name, .only_planned = settings.model.only_planned});
}

void note_adapter_changes(const ModelSource& model, const Settings& settings) {
  if (model.adapter.empty() || settings.out.resume) {
    return;
  }
  if (model.folder != model.adapter && ChatTemplate::find(model.adapter)) {
    note("Warning: the chat template in ", model.name, " is not used, since the folder ",
         "has no tokenizer. To use it, copy the base's tokenizer files there");
  }
  if (const std::optional<RunRecord> run = run_behind(model.adapter);
      run && run->identity.contains("first_weights") &&
      run->identity.at("first_weights") != model.fingerprint()) {
    note("Warning: the model in ", model.weights.string(), " is not the one that ", model.name,
         " was trained on");
  }
  if (const BaseType trained = model.trained_base_type;
      trained != BaseType::f32 && settings.build.base_type.value_or(trained) != trained) {
    note(model.name, " was trained on a base in ", name_of(trained), ", but this uses ",
         name_of(settings.build.base_type.value_or(trained)));
  }
}

}  // namespace lockstep::trainer
