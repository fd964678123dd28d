#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>

#include "lockstep/core/error.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/data/tokenizer/pre_tokenizer.hpp"
#include "lockstep/data/tokenizer/settings.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE bool PreTokenizer::is_byte_level(const Json& settings, const std::string& source) {
  const Json steps = steps_of(settings, "pretokenizers", source);
  return std::any_of(steps.begin(), steps.end(),
                     [](const Json& step) { return member(step, "type") == "ByteLevel"; });
}

LOCKSTEP_INLINE PreTokenizer::PreTokenizer(const Json& settings, const std::string& source) {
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

LOCKSTEP_INLINE std::size_t PreTokenizer::safe_cut(std::string_view text,
                                                   Pattern::Scratch& scratch) const {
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

LOCKSTEP_INLINE Pattern PreTokenizer::word_pattern(std::string_view pattern) {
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

LOCKSTEP_INLINE void PreTokenizer::add(Rule rule) {
  rules_.push_back(rule);
  if (rule == Rule::each_digit || rule == Rule::digits) {
    patterns_.emplace_back(rule == Rule::digits ? R"(\p{N}+)" : R"(\p{N})");
  } else {
    patterns_.push_back(word_pattern(word_patterns.at(static_cast<std::size_t>(rule))));
  }
}

LOCKSTEP_INLINE PreTokenizer::Rule PreTokenizer::rule_of(const Json& step,
                                                         const std::string& source) {
  if (member(step, "type") == "Digits") {
    return json_flag(step, "individual_digits", false, source) ? Rule::each_digit : Rule::digits;
  }
  if (member(step, "type") != "Split") {
    refuse_setting(source, "pre_tokenizer", step);
  }
  // The patterns match every character, so to remove all else is to isolate their matches.
  const bool inverted = json_flag(step, "invert", false, source);
  if (member(step, "behavior") != "Isolated" &&
      (member(step, "behavior") != "Removed" || !inverted)) {
    refuse_setting(source, "Split behavior", member(step, "behavior"));
  }
  if (inverted && member(step, "behavior") == "Isolated") {
    refuse_setting(source, "Split invert", true);
  }
  for (std::size_t index = 0; index < word_patterns.size(); ++index) {
    if (member(member(step, "pattern"), "Regex") == std::string(word_patterns[index])) {
      return static_cast<Rule>(index);
    }
  }
  refuse_setting(source, "Split pattern", member(step, "pattern"));
}

}  // namespace lockstep::detail
