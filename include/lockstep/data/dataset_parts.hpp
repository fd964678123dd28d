#pragma once

// What `read_dataset` gives, for code that uses data but does not read it.

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "lockstep/data/examples.hpp"
#include "lockstep/data/tokens.hpp"

namespace lockstep {

/// Documents joined into one stream, or conversations. The other is empty.
struct DatasetPart {
  Tokens tokens = {};
  Examples examples = {};

  bool empty() const { return tokens.empty() && examples.empty(); }
  const std::string& name() const { return examples.empty() ? tokens.name() : examples.name(); }
  std::size_t resident_bytes() const { return tokens.resident_bytes() + examples.resident_bytes(); }
};

struct Dataset {
  DatasetPart train = {};
  DatasetPart held_out = {};  ///< Of the same kind, or empty.
  Tokens before_split = {};   ///< The training documents, with any share that was held out of them.
  std::size_t resident_bytes = 0;  ///< Of both parts, which may share their memory.
  /// What was read and what was skipped, truncated or left unused: sentences to show the user.
  std::vector<std::string> notes = {};
  std::vector<std::int32_t> end_tokens = {};  ///< For conversations, those that end an answer.
  std::vector<std::int32_t> prompt_end = {};  ///< What a prompt has after a user's message.
  std::size_t peak_resident = 0;  ///< Of the process while a job read it, or 0 if unknown.
};

}  // namespace lockstep
