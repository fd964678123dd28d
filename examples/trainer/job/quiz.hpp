#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/train/ranks.hpp"
#include "trainer/job/answering.hpp"
#include "trainer/report/exact_match.hpp"

namespace lockstep::trainer {

/// Apart from spaces at the ends, and from a thought before the answer.
bool is_exact_match(std::string_view text, std::string_view right_answer);

/// Prompts whose answers are known.
struct Quiz {
  std::vector<TokenIds> prompts{};
  std::vector<std::string> questions{};  ///< What a miss shows of each prompt.
  std::vector<std::string> answers{};
  SamplingOptions sampling{};
  BatchOptions batching{};

  /// Every rank must call it. Returns nothing if `batching.should_stop` stopped it.
  std::optional<ExactMatch> score(const Job& job, LanguageModel& model, const Ranks& ranks,
                                  std::size_t most_misses = 5) const;
};

/// For `eval --generate`: the records of --data that have an answer.
Quiz quiz_of_files(Job& job, const MemoryLimit& budget, Ranks& processes);

/// For a run: the last answers of its held-out conversations, or nothing unless they are short. A
/// short run gets an evenly spaced few, so that scoring adds little to its time.
std::optional<Quiz> quiz_of_held_out(const Job& job);

}  // namespace lockstep::trainer
