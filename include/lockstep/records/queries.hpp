#pragma once

// Reads records for a model to answer. Unlike training data they need no answers, none is skipped,
// and each keeps all its fields. Needs the target lockstep::records.

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/chat/chat_template.hpp"
#include "lockstep/data/corpus_files.hpp"
#include "lockstep/records/dataset_options.hpp"

namespace lockstep::detail {

struct Query {
  jinja::Value fields;  ///< A dict. That of a line of plain text has the line as "prompt".
  /// Without its last answer. A document is a user's message. It is empty if the record is blank.
  Conversation conversation{};
  std::optional<std::string> answer{};  ///< The last answer, unless it is missing or blank.
  std::string file{};
  std::size_t line = 0;

  bool has_prompt() const { return !conversation.messages.empty(); }

  /// The text of the last message. There must be a prompt.
  const std::string& text() const { return conversation.messages.back().find("content")->text(); }
};

/// Every record of these files and folders, in order. In plain text, each line that is not blank is
/// a record. Of the `options` it uses `corpus`, `as_text`, and `columns`, which need name no
/// answer.
std::vector<Query> read_queries(const std::vector<std::filesystem::path>& paths,
                                const DatasetOptions& options);

/// The same for files that are listed already. `name` stands for them all in errors.
std::vector<Query> read_queries(const std::vector<CorpusFile>& files, const std::string& name,
                                const DatasetOptions& options);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/records/queries.ipp"
#endif
