#pragma once

// Warns when an adapter is used with something other than what it was trained with.

#include <filesystem>
#include <optional>
#include <string>

#include "lockstep/chat/chat_template.hpp"
#include "lockstep/data/run_files.hpp"
#include "lockstep/io/checkpoint.hpp"
#include "lockstep/job/job_options.hpp"
#include "lockstep/train/model_source.hpp"

namespace lockstep {
namespace detail {

/// The newest checkpoint of the run whose folder, or whose best/, is `adapter`.
inline std::optional<Checkpoint> run_behind(const std::filesystem::path& adapter) {
  const std::filesystem::path folder = std::filesystem::canonical(adapter);
  const std::filesystem::path run =
      folder.filename() == run_files::best ? folder.parent_path() : folder;
  try {
    return find_checkpoint(run / run_files::checkpoints);
  } catch (const Error&) {
    return std::nullopt;  // The adapter is whole without it.
  }
}

}  // namespace detail

/// A PEFT folder records neither its base's weights nor how they were held, but the checkpoints of
/// its run do. Making a job calls this. With no `options.base_type`, the base is taken as exact.
inline void note_adapter_changes(const ModelSource& model, const JobOptions& options) {
  using detail::note;
  if (model.adapter.empty() || options.resume) {
    return;
  }
  if (model.folder != model.adapter && ChatTemplate::find(model.adapter)) {
    note(options, "Warning: the chat template in ", model.name, " is not used, since the folder ",
         "has no tokenizer. To use it, copy the base's tokenizer files there");
  }
  const std::optional<Checkpoint> saved = detail::run_behind(model.adapter);
  if (!saved || !saved->info.notes.contains("--lora")) {
    return;
  }
  const auto& notes = saved->info.notes;
  if (const auto weights = notes.find("first weights");
      weights != notes.end() && weights->second != model.fingerprint()) {
    note(options, "Warning: the model in ", model.weights.string(), " is not the one that ",
         model.name, " was trained on");
  }
  const auto type = notes.find("--base-type");
  if (type != notes.end() && type->second != name_of(options.base_type.value_or(BaseType::f32))) {
    note(options, model.name, " was trained on a base in ", type->second, ", but this uses ",
         options.base_type
             ? detail::concat(name_of(*options.base_type),
                              ". For the same, add JobOptions::base_type ", type->second)
             : "the exact one");
  }
}

}  // namespace lockstep
