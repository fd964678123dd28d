#pragma once

// Cuts text into the words that merges may not cross, as the `pre_tokenizer` of a byte-level
// tokenizer.json says.

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/data/json.hpp"
#include "lockstep/data/tokenizer/pattern.hpp"

namespace lockstep::detail {

class PreTokenizer {
 public:
  /// All but the last two are indices into `word_patterns`.
  enum class Rule : std::uint8_t {
    gpt2,
    llama3,
    qwen2,
    qwen3_5,
    o200k,
    tekken,
    each_digit,
    digits
  };

  /// Whether `settings` is of the kind that this class reads.
  static bool is_byte_level(const Json& settings, const std::string& source);

  /// `settings` is a ByteLevel step, or a Sequence of Digits and Split steps that ends in one.
  PreTokenizer(const Json& settings, const std::string& source);

  const std::vector<Rule>& rules() const { return rules_; }
  bool prepends() const { return prefix_step_.has_value(); }

  /// Calls `visit` on each word of `text`, which is valid UTF-8.
  template <class Visit>
  void split(std::string_view text, Pattern::Scratch& scratch, Visit& visit,
             std::size_t step = 0) const {
    if (text.empty()) {
      return;
    }
    std::string spaced;
    if (step == prefix_step_ && text.front() != ' ') {
      spaced.append(" ").append(text);
      text = spaced;
    }
    if (step == patterns_.size()) {
      visit(text);
      return;
    }
    for (std::size_t done = 0; done < text.size();) {
      const Range match =
          patterns_[step].find(text, done, scratch).value_or(Range{text.size(), text.size()});
      split(text.substr(done, match.begin - done), scratch, visit, step + 1);
      split(text.substr(match.begin, match.size()), scratch, visit, step + 1);
      done = match.end;
    }
  }

  /// A place near the end of `text` where it can be cut without changing its words, whatever comes
  /// after it; or 0. In every supported pattern, the end of a run of letters or digits is one,
  /// unless a mark or an apostrophe follows.
  std::size_t safe_cut(std::string_view text, Pattern::Scratch& scratch) const;

 private:
  /// GPT-2's, Llama 3's, Qwen2's, Qwen3.5's, GPT-4o's (which Phi-4-mini has) and Mistral's. Any
  /// other might take exponential time, mean something else to PCRE2 than to transformers, or break
  /// `safe_cut`.
  static constexpr std::array<std::string_view, 6> word_patterns{
      R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)",
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|)"
      R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
      R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}|)"
      R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",

      R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
      R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?|\p{N}{1,3}|)"
      R"( ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)",

      R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
      R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}|)"
      R"( ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)"};

  /// Replaces `\s` with an explicit class, because PCRE2's includes U+180E and transformers' does
  /// not.
  static Pattern word_pattern(std::string_view pattern);

  void add(Rule rule);
  static Rule rule_of(const Json& step, const std::string& source);

  std::vector<Rule> rules_;
  std::vector<Pattern> patterns_;           // Each cuts the pieces that the one before it made.
  std::optional<std::size_t> prefix_step_;  // Pieces that reach this step start with a space.
  Pattern run_end_{R"(\p{L}(?=[^\p{L}\p{M}'])|\p{N}(?=\P{N}))"};
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/tokenizer/pre_tokenizer.ipp"
#endif
