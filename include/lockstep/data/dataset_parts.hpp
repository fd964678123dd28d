#pragma once

// The result of `read_dataset`, in a header that needs neither libcsv nor zlib.

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "lockstep/data/examples.hpp"
#include "lockstep/data/tokens.hpp"

namespace lockstep {

/// Either documents, joined into one stream of `tokens`, or conversations, as `examples`.
struct DatasetPart {
  Tokens tokens = {};
  Examples examples = {};
  /// If the records are preferences, each of the `examples` ends with the chosen answer, and the
  /// one of the same index here with the rejected answer. Only those answers count.
  Examples rejected = {};

  bool empty() const { return tokens.empty() && examples.empty(); }
  const std::string& name() const { return examples.empty() ? tokens.name() : examples.name(); }
  std::size_t resident_bytes() const {
    return tokens.resident_bytes() + examples.resident_bytes() + rejected.resident_bytes();
  }
};

struct Dataset {
  DatasetPart train = {};
  DatasetPart held_out = {};       ///< The validation data, of the same kind, or empty.
  Tokens before_split = {};        ///< The documents before a fraction was held out.
  std::size_t resident_bytes = 0;  ///< The memory of both parts; what they share counts once.
  /// What was read and what was skipped, truncated or left unused: sentences to show the user.
  std::vector<std::string> notes = {};
  std::vector<std::int32_t> end_tokens = {};  ///< The tokens that end an answer in a conversation.
  std::vector<std::int32_t> prompt_end = {};  ///< The template's tokens after a user's message.
  std::size_t peak_resident = 0;         ///< Peak memory while reading, if the caller measured it.
  std::vector<std::string> labels = {};  ///< By id, if the examples are labelled texts.
};

}  // namespace lockstep
