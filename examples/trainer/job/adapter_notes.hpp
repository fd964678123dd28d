#pragma once

// Warns when an adapter is used with something other than what it was trained with.

#include <optional>

#include "lockstep/chat/chat_template.hpp"
#include "lockstep/train/open_model.hpp"
#include "trainer/job/job_options.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {

/// Making a job calls this.
inline void note_adapter_changes(const ModelSource& model, const JobOptions& options) {
  if (model.adapter.empty() || options.resume) {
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
      trained != BaseType::f32 && options.base_type.value_or(trained) != trained) {
    note(model.name, " was trained on a base in ", name_of(trained), ", but this uses ",
         name_of(options.base_type.value_or(trained)));
  }
}

}  // namespace lockstep::trainer
