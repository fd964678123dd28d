#pragma once

// Finds the assistant's answers in a rendered conversation.
//
// Searching for an answer's text would also find it in the question. Nor can the conversation be
// rendered turn by turn, since some templates write a turn differently once another follows it. So
// it is rendered again with a placeholder for each answer, and the two texts are compared.

#include <algorithm>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/chat/chat_template.hpp"
#include "lockstep/core/range.hpp"

namespace lockstep::detail {

/// ASCII's SUB, which is no space, has no case, and is in no ordinary text.
inline constexpr std::string_view placeholder = "\x1A";

class AnswerFinder {
 public:
  using Render = std::function<std::string(const Conversation&)>;

  /// The bytes of each answer in `text`, which is `render(conversation)`, in order. An answer that
  /// the template leaves out has none, nor has one whose `weight` is 0.
  static std::vector<Range> find(const Conversation& conversation, std::string_view text,
                                 const Render& render) {
    std::vector<Range> answers;
    for_each(conversation, text, render, [&](Range answer) {
      answers.push_back(answer);
      return true;
    });
    return answers;
  }

  /// Visits the same, until `visit` returns false. Each may cost a rendering of the whole.
  static void for_each(const Conversation& conversation, std::string_view text,
                       const Render& render, const std::function<bool(Range)>& visit) {
    const AnswerFinder finder(conversation, text, render);
    const std::optional<std::vector<Range>> all = finder.all_at_once();
    for (std::size_t index = 0; index < finder.turns_.size(); ++index) {
      const std::optional<Range> answer =
          all ? std::optional((*all)[index]) : finder.alone(finder.turns_[index]);
      if (answer && !visit(*answer)) {
        return;
      }
    }
  }

 private:
  AnswerFinder(const Conversation& conversation, std::string_view text, const Render& render)
      : conversation_(conversation), text_(text), render_(render) {
    for (std::size_t turn = 0; turn < conversation.messages.size(); ++turn) {
      const jinja::Value* weight = conversation.messages[turn].find("weight");
      if (field(turn, "role") == "assistant" && (weight == nullptr || weight->truthy())) {
        turns_.push_back(turn);
      }
    }
  }

  std::string_view field(std::size_t turn, std::string_view name) const {
    const jinja::Value* value = conversation_.messages[turn].find(name);
    return value == nullptr ? std::string_view() : value->text();
  }

  /// Thoughts are part of an answer, so they go too. Without `calls`, so do its calls of tools.
  std::string with_placeholders(std::span<const std::size_t> turns, bool calls = true) const {
    using jinja::Value;
    Conversation marked = conversation_;
    for (const std::size_t turn : turns) {
      const jinja::Values& fields = conversation_.messages[turn].items();
      jinja::Values entries;
      for (std::size_t index = 0; index < fields.size(); index += 2) {
        const std::string& name = fields[index].text();
        if (name != "reasoning_content" && (calls || name != "tool_calls")) {
          entries.insert(entries.end(), {fields[index], fields[index + 1]});
        }
      }
      jinja::Budget budget(marked.messages[turn].bytes());
      jinja::set_entry(entries, Value::string("content"), Value::string(std::string(placeholder)),
                       budget);
      marked.messages[turn] = Value::list(std::move(entries), jinja::Kind::dict);
    }
    return render_(marked);
  }

  /// Most templates copy each answer, perhaps trimmed. Then one more rendering finds them all.
  std::optional<std::vector<Range>> all_at_once() const {
    const std::string marked = with_placeholders(turns_);
    std::string_view frame = marked;
    const auto next_piece = [&] {
      const std::string_view piece = frame.substr(0, frame.find(placeholder));
      frame.remove_prefix(piece.size());
      return piece;
    };
    std::string_view piece = next_piece();
    std::size_t done = piece.size();
    std::vector<Range> answers;
    bool fits = text_.starts_with(piece);
    for (std::size_t index = 0; fits && index < turns_.size() && !frame.empty(); ++index) {
      frame.remove_prefix(placeholder.size());
      piece = next_piece();
      const auto follows = [&](std::string_view answer) {
        return text_.substr(done).starts_with(answer) &&
               text_.substr(done + answer.size()).starts_with(piece);
      };
      const std::string_view content = field(turns_[index], "content");
      const std::string_view answer = follows(content) ? content : jinja::strip(content);
      fits = follows(answer);
      answers.push_back({done, done + answer.size()});
      done += answer.size() + piece.size();
    }
    return fits && answers.size() == turns_.size() && done == text_.size()
               ? std::optional(std::move(answers))
               : std::nullopt;
  }

  /// Otherwise an answer is what changes when it alone is replaced.
  std::optional<Range> alone(std::size_t turn) const {
    const std::string marked = with_placeholders({&turn, 1});
    if (marked == text_) {
      return start_of_calls(turn);
    }
    const auto shared = [](const auto& ours, const auto& our_end, const auto& theirs,
                           const auto& their_end) {
      return static_cast<std::size_t>(std::mismatch(ours, our_end, theirs, their_end).first - ours);
    };
    std::size_t begin = shared(text_.begin(), text_.end(), marked.begin(), marked.end());
    std::size_t end =
        text_.size() - std::min(text_.size() - begin, shared(text_.rbegin(), text_.rend(),
                                                             marked.rbegin(), marked.rend()));
    while (begin > 0 && begin < text_.size() && continues_character(text_[begin])) {
      --begin;
    }
    while (end < text_.size() && continues_character(text_[end])) {
      ++end;
    }
    // An answer may itself start as the template would have started it, say with <think>.
    if (const std::string_view content = jinja::strip(field(turn, "content"));
        jinja::strip_right(text_.substr(0, end)).ends_with(content) && !content.empty()) {
      begin = std::min(begin, jinja::strip_right(text_.substr(0, end)).size() - content.size());
    }
    return Range{begin, end};
  }

  /// Llama 3's template writes a turn's calls of tools in place of its content. Only their start is
  /// given, since dropping them may also change how the tool's reply is written.
  std::optional<Range> start_of_calls(std::size_t turn) const {
    if (conversation_.messages[turn].find("tool_calls") == nullptr) {
      return std::nullopt;
    }
    std::string marked;
    try {
      marked = with_placeholders({&turn, 1}, false);
    } catch (const Error&) {
      return std::nullopt;  // The template refuses a reply that has no call.
    }
    const auto [ours, theirs] =
        std::mismatch(text_.begin(), text_.end(), marked.begin(), marked.end());
    if (theirs == marked.end() || *theirs != placeholder[0]) {
      return std::nullopt;
    }
    const auto begin = static_cast<std::size_t>(ours - text_.begin());
    return Range{begin, begin};
  }

  const Conversation& conversation_;
  std::string_view text_;
  const Render& render_;
  std::vector<std::size_t> turns_;  // The assistant's.
};

}  // namespace lockstep::detail
