#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "lockstep/chat/saved_chat.hpp"
#include "trainer/job/job.hpp"

namespace lockstep::trainer {

/// The files, by name, that a run's model gets in place of those of the model that it started from.
inline std::map<std::string, std::string> chat_files(const Job& job) {
  const JobOptions& options = job.options;
  if (!job.conversations() && options.chat_template.empty() && options.system.empty()) {
    return {};
  }
  const std::filesystem::path& folder = job.model.folder;
  // Documents end with the tokenizer's own EOS, so a run on them must not be given another.
  return SavedChat::files(folder, folder.empty() ? folder : base_folder(folder),
                          job.conversations() ? job.model.tokenizer : std::nullopt,
                          ChatTemplate::choose(folder, options.chat_template, options.system));
}

}  // namespace lockstep::trainer
