#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <utility>

#include "lockstep/io/hugging_face/byte_tokenizer.hpp"
#include "trainer/job/job.hpp"
#include "trainer/job/parts.hpp"
#include "trainer/run/chat_files.hpp"

namespace lockstep::trainer {

inline bool has_sound_config(const std::filesystem::path& folder) {
  try {
    read_config(folder);
    return true;
  } catch (const Error&) {
    return false;
  }
}

/// All of a run's model but the weights. It is written from the start, so that the folder of a run
/// that is killed still opens as a model. A resume only mends what is lost.
inline void save_configuration(const Job& job, const LanguageModel& model,
                               const std::filesystem::path& folder, bool resuming) {
  const JobOptions& options = job.options;
  OutputFolder out(folder);
  if (!resuming || !has_sound_config(folder)) {
    if (options.lora) {
      stage_adapter_config(out, folder, model, job.model.folder);
    } else {
      stage_config(out, job.model.config, arithmetic_type(options), job.model.folder);
    }
    if (!job.model.tokenizer && (options.data.empty() || holds_text(options.data))) {
      stage_byte_tokenizer(out);
    }
  }
  for (const auto& [name, bytes] : chat_files(job)) {
    out.write(name, bytes);
  }
  out.commit();
}

}  // namespace lockstep::trainer
