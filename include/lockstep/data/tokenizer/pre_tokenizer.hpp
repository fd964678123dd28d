#pragma once

// Cuts text into the words that merges may not cross, as the `pre_tokenizer` of a byte-level
// tokenizer.json says.

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/core/error.hpp"
#include "lockstep/data/json.hpp"
#include "lockstep/data/tokenizer/pattern.hpp"
#include "lockstep/data/tokenizer/settings.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep::detail {

class PreTokenizer {
 public:
  /// The first three are indices into `word_patterns`.
  enum class Rule : std::uint8_t { gpt2, llama3, qwen2, each_digit, digits };

  /// Whether `settings` is of the kind that this class reads.
  static bool is_byte_level(const Json& settings, const std::string& source) {
    const Json steps = steps_of(settings, "pretokenizers", source);
    return std::any_of(steps.begin(), steps.end(),
                       [](const Json& step) { return member(step, "type") == "ByteLevel"; });
  }

  /// `settings` is a ByteLevel step, or a Sequence of Digits and Split steps that ends in one.
  PreTokenizer(const Json& settings, const std::string& source) {
    const Json steps = steps_of(settings, "pretokenizers", source);
    for (std::size_t index = 0; index + 1 < steps.size(); ++index) {
      add(rule_of(steps[index], source));
    }
    const Json& last = steps.back();
    if (member(last, "type") != "ByteLevel") {
      refuse_setting(source, "pre_tokenizer", last);
    }
    if (json_flag(last, "add_prefix_space", true, source)) {
      prefix_step_ = patterns_.size();
    }
    if (json_flag(last, "use_regex", true, source)) {
      add(Rule::gpt2);
    } else if (std::none_of(steps.begin(), steps.end(),
                            [](const Json& step) { return member(step, "type") == "Split"; })) {
      refuse_setting(source, "ByteLevel with no Split before it and use_regex", false);
    }
  }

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
  /// after it; or 0. In every supported pattern, the end of a run of letters or digits is one.
  std::size_t safe_cut(std::string_view text, Pattern::Scratch& scratch) const {
    std::size_t cut = 0;
    for (std::size_t reach = 64; cut == 0 && reach / 8 < text.size(); reach *= 8) {
      std::size_t start = text.size() - std::min(reach, text.size());
      while (start < text.size() && continues_character(text[start])) {
        ++start;
      }
      while (const std::optional<Range> match = run_end_.find(text, start, scratch)) {
        start = match->end;
        // Text after the cut must not gain a prefix space that it would not have had.
        cut = !prefix_step_ || text[start] == ' ' ? start : cut;
      }
    }
    return cut;
  }

 private:
  /// GPT-2's, Llama 3's, and Qwen2's, with single digits. Any other might take exponential time,
  /// mean something else to PCRE2 than to transformers, or break `safe_cut`.
  static constexpr std::array<std::string_view, 3> word_patterns{
      R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)",
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|)"
      R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
      R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"};

  /// Replaces `\s` with an explicit class, because PCRE2's includes U+180E and transformers' does
  /// not.
  static Pattern word_pattern(std::string_view pattern) {
    const std::string spaces = R"(\t-\r\x{85}\p{Z})";
    std::string spelled;
    bool in_class = false;
    for (std::size_t index = 0; index < pattern.size(); ++index) {
      const std::string_view next = pattern.substr(index, 2);
      if (next == R"(\s)" || next == R"(\S)") {
        spelled += in_class ? spaces : concat(next == R"(\s)" ? "[" : "[^", spaces, "]");
        ++index;
      } else {
        in_class = next[0] == '[' || (in_class && next[0] != ']');
        spelled += next[0];
      }
    }
    return Pattern(spelled);
  }

  void add(Rule rule) {
    rules_.push_back(rule);
    if (rule == Rule::each_digit || rule == Rule::digits) {
      patterns_.emplace_back(rule == Rule::digits ? R"(\p{N}+)" : R"(\p{N})");
    } else {
      patterns_.push_back(word_pattern(word_patterns.at(static_cast<std::size_t>(rule))));
    }
  }

  static Rule rule_of(const Json& step, const std::string& source) {
    if (member(step, "type") == "Digits") {
      return json_flag(step, "individual_digits", false, source) ? Rule::each_digit : Rule::digits;
    }
    if (member(step, "type") != "Split") {
      refuse_setting(source, "pre_tokenizer", step);
    }
    if (member(step, "behavior") != "Isolated") {
      refuse_setting(source, "Split behavior", member(step, "behavior"));
    }
    if (json_flag(step, "invert", false, source)) {
      refuse_setting(source, "Split invert", true);
    }
    for (std::size_t index = 0; index < word_patterns.size(); ++index) {
      if (member(member(step, "pattern"), "Regex") == std::string(word_patterns[index])) {
        return static_cast<Rule>(index);
      }
    }
    refuse_setting(source, "Split pattern", member(step, "pattern"));
  }

  std::vector<Rule> rules_;
  std::vector<Pattern> patterns_;           // Each cuts the pieces that the one before it made.
  std::optional<std::size_t> prefix_step_;  // Pieces that reach this step start with a space.
  Pattern run_end_{R"(\p{L}(?=\P{L})|\p{N}(?=\P{N}))"};
};

}  // namespace lockstep::detail
