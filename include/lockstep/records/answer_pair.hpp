#pragma once

// The two answers of a preference. Some data sets give the prompt apart, and others repeat it at
// the start of each answer.

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "lockstep/chat/jinja/operators.hpp"
#include "lockstep/chat/jinja/strings.hpp"
#include "lockstep/records/messages.hpp"
#include "lockstep/records/record.hpp"

namespace lockstep::detail {

struct AnswerPair {
  /// The messages of the chosen answer, and of the rejected one. Plain text is the assistant's.
  std::array<jinja::Values, 2> answers{};

  bool holds_prompt() const { return !answers[0].empty() && !is_answer(answers[0].front()); }

  /// Removes and returns what both begin with: whole messages, or else whole words of plain text.
  jinja::Values take_prompt() {
    auto& [chosen, rejected] = answers;
    if (chosen.empty() || rejected.empty()) {
      return {};
    }
    if (!holds_prompt()) {
      return chosen.size() == 1 && rejected.size() == 1 ? take_words() : jinja::Values{};
    }
    const auto same = [](const jinja::Value& left, const jinja::Value& right) {
      jinja::Budget budget(left.bytes());
      return jinja::equal(left, right, budget);
    };
    const auto [ours, theirs] =
        std::mismatch(chosen.begin(), chosen.end() - 1, rejected.begin(), rejected.end() - 1, same);
    jinja::Values prompt(chosen.begin(), ours);
    chosen.erase(chosen.begin(), ours);
    rejected.erase(rejected.begin(), theirs);
    return prompt;
  }

  /// Some data sets keep the whole chosen conversation where others have the prompt.
  void drop_repeated_answer(jinja::Values& prompt) const {
    if (!prompt.empty() && is_answer(prompt.back()) && answers[0].size() == 1 &&
        prompt.back().find("content")->text() == answers[0][0].find("content")->text()) {
      prompt.pop_back();
    }
  }

  /// Whether it is the assistant's turn after `prompt`, and both answers take it.
  bool follows(const jinja::Values& prompt) const {
    return !prompt.empty() && !is_answer(prompt.back()) &&
           std::ranges::all_of(answers, [](const jinja::Values& answer) {
             return !answer.empty() && is_answer(answer.front());
           });
  }

  /// `prompt`, of which no turn counts in the loss, and then one of the answers.
  jinja::Values after(jinja::Values prompt, std::size_t side) const {
    for (jinja::Value& message : prompt) {
      if (is_answer(message) && message.find("weight") == nullptr) {
        jinja::Values entries = message.items();
        entries.insert(entries.end(), {jinja::Value::string("weight"), jinja::Value::integer(0)});
        message = jinja::Value::list(std::move(entries), jinja::Kind::dict);
      }
    }
    prompt.insert(prompt.end(), answers.at(side).begin(), answers.at(side).end());
    return prompt;
  }

 private:
  static bool is_answer(const jinja::Value& message) {
    return message.find("role")->text() == "assistant";
  }

  jinja::Values take_words() {
    const std::array texts{answers[0][0].find("content")->text(),
                           answers[1][0].find("content")->text()};
    const auto same = std::ranges::mismatch(texts[0], texts[1]).in1 - texts[0].begin();
    const std::size_t cut =
        std::string_view(texts[0].data(), static_cast<std::size_t>(same)).find_last_of(" \n");
    if (cut == std::string::npos || jinja::strip(texts[0].substr(0, cut)).empty()) {
      return {};
    }
    Conversation parts;
    parts.add("user", texts[0].substr(0, cut));
    for (std::size_t side = 0; side < 2; ++side) {
      parts.add("assistant", texts.at(side).substr(cut));
      answers.at(side) = {parts.messages.back()};
    }
    return {parts.messages.front()};
  }
};

/// A table's cell holds messages as text. Any other `value` is returned as it is.
inline jinja::Value with_messages_parsed(const jinja::Value& value, const std::string& name) {
  const std::string& text = value.text();
  const auto has_key = [&](const std::string& key) {
    return text.find('"' + key + "\":") != text.npos || text.find('\'' + key + "':") != text.npos;
  };
  const bool holds_them =
      (text.starts_with("[{") || text.starts_with('{')) &&
      ((has_key("role") && has_key("content")) || (has_key("from") && has_key("value")));
  if (holds_them && text.find("{'") < 2) {
    fail(listed({name}), " holds messages as Python prints them, which is not JSON. In pandas, ",
         "save them with to_json(orient=\"records\", lines=True)");
  }
  return holds_them ? MessageReader::parsed(value, name) : value;
}

/// The messages of "\n\nHuman: ...\n\nAssistant: ...", as in Anthropic's HH-RLHF. Any other `value`
/// is returned as it is.
inline jinja::Value with_transcript_parsed(const jinja::Value& value) {
  if (!jinja::strip(value.text()).starts_with("Human:")) {
    return value;
  }
  const std::string text = concat("\n\n", jinja::strip(value.text()));
  constexpr std::array<std::string_view, 2> cues{"\n\nHuman:", "\n\nAssistant:"};
  Conversation turns;
  for (std::size_t begin = 0, speaker = 0; begin != text.npos; speaker = 1 - speaker) {
    begin += cues.at(speaker).size();
    const std::size_t end = text.find(cues.at(1 - speaker), begin);
    turns.add(speaker == 0 ? "user" : "assistant",
              std::string(jinja::strip(std::string_view(text).substr(begin, end - begin))));
    begin = end;
  }

  return jinja::Value::list(std::move(turns.messages));
}

}  // namespace lockstep::detail
