#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>

#include "lockstep/data/corpus.hpp"
#include "lockstep/records/record.hpp"

namespace lockstep {

struct DatasetOptions {
  /// The tokenizer, the vocabulary, the encoding and the memory. Documents get their first token
  /// unless `as_text` is set.
  CorpusOptions corpus = {};
  std::filesystem::path model = {};  ///< The folder that has the chat template, if there is one.
  std::string date = {};             ///< As in `ChatTemplate::Options`.
  Columns columns = {};
  /// Reads as `read_tokens` does: any file but JSON Lines with a "text" is one document, and a
  /// folder has no validation or test files.
  bool as_text = false;

  bool train_on_all = false;  ///< Every token of a conversation counts, and not only the answers.
  std::size_t context = 0;    ///< The most tokens of a conversation that the model reads. 0 is all.

  std::filesystem::path validation = {};  ///< A file or a folder to hold out.
  /// The share to hold out, if there is no `validation`. By default it is a folder's validation
  /// files; or else a tenth, but at most 500 conversations. With 0, nothing is held out.
  std::optional<double> held_out = {};
  bool whole_folders = false;  ///< Reads a folder's validation and test files like the others.

  std::string chat_template = {};  ///< A file, or "chatml", in place of the model's own template.
  std::string system = {};         ///< The system message of conversations that have none.
};

}  // namespace lockstep
