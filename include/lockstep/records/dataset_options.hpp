#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/data/corpus_reader.hpp"
#include "lockstep/records/record.hpp"

namespace lockstep {

struct DatasetOptions {
  CorpusOptions corpus = {};  ///< The tokenizer, the vocabulary, the encoding and the memory.
  std::filesystem::path model = {};  ///< The folder that has the chat template, if there is one.
  std::string date = {};             ///< As in `ChatTemplate::Options`.
  Columns columns = {};
  bool as_text = false;  ///< Every file is one document of plain text, even JSON or a table.

  bool train_on_all = false;  ///< The loss covers all tokens, not only the answers.
  std::size_t context = 0;    ///< Conversations are truncated to this many inputs. 0 is no limit.

  std::filesystem::path validation = {};  ///< A file or a folder to hold out.
  /// The fraction to hold out, if there is no `validation`. The default is a folder's validation
  /// files, or else a tenth, but at most 500 conversations. With 0, nothing is held out.
  std::optional<double> held_out = {};
  bool whole_folders = false;  ///< Reads a folder's validation and test files like the others.

  std::string chat_template = {};  ///< A file, or "chatml", in place of the model's own template.
  std::string system = {};         ///< The system message of conversations that have none.
  /// Allows more than a tenth of the conversations to have no answer within `context`.
  bool skip_long = false;
  bool documents_only = false;  ///< A conversation is an error.

  /// A classifier's labels, by id. If labelled texts have others, all are numbered afresh, in
  /// order.
  std::vector<std::string> labels = {};
  bool only_known_labels = false;  ///< Any other label is an error instead.
  bool for_encoder = false;        ///< A labelled text ends with [SEP].
};

namespace detail {

/// What `documents_only` throws.
class UnwantedConversations : public Error {
 public:
  using Error::Error;
};

}  // namespace detail
}  // namespace lockstep
