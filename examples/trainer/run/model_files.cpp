#include "trainer/run/model_files.hpp"

#include <cstddef>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>

#include "lockstep/chat/saved_chat.hpp"
#include "lockstep/io/hugging_face/base_record.hpp"
#include "lockstep/io/hugging_face/byte_tokenizer.hpp"
#include "trainer/job/model_source.hpp"

namespace lockstep::trainer {

namespace {

/// The files, by name, that a run's model gets in place of those of the model that it started from.
std::map<std::string, std::string> chat_files(const Job& job) {
  const Settings& settings = job.settings;
  if (!job.conversations() && settings.reading.chat_template.empty() &&
      settings.reading.system.empty()) {
    return {};
  }
  const std::filesystem::path& folder = job.model.folder;
  // Documents end with the tokenizer's own EOS, so a run on them must not be given another.
  return SavedChat::files(
      folder, folder.empty() ? folder : base_folder(folder),
      job.conversations() ? job.model.tokenizer : std::nullopt,
      ChatTemplate::choose(folder, settings.reading.chat_template, settings.reading.system));
}

bool has_sound_config(const std::filesystem::path& folder) {
  try {
    read_config(folder);
    return true;
  } catch (const Error&) {
    return false;
  }
}

/// So that transformers truncates a text where the classifier's training did.
void stage_longest_text(const OutputFolder& out, std::size_t tokens) {
  const std::string name = "tokenizer_config.json";
  if (Json config = is_regular(out / name) ? read_json(out / name) : Json(); config.is_object()) {
    config["model_max_length"] = tokens;
    out.write(name, config.dump(2) + '\n');
  }
}

}  // namespace

void save_configuration(const Job& job, const Module& model, const std::filesystem::path& folder,
                        bool resuming) {
  const Settings& settings = job.settings;
  OutputFolder out(folder);
  if (!resuming || !has_sound_config(folder)) {
    if (settings.adapts()) {
      stage_adapter_config(out, folder, model, job.model.folder);
    } else {
      stage_config(out, job.model.config, settings.build.dtype, job.model.folder,
                   settings.build.labels);
      PublishedForm(job.model.config).stage_carried(out, job.model.folder);
    }
    if (!job.model.tokenizer && (settings.data.empty() || holds_text(settings.data))) {
      stage_byte_tokenizer(out);
    }
    if (job.classifies()) {
      stage_longest_text(out, settings.batching.context);
    }
  }
  for (const auto& [name, bytes] : chat_files(job)) {
    out.write(name, bytes);
  }
  out.commit();
}

}  // namespace lockstep::trainer
