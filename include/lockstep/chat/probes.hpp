#pragma once

// Finds where each part of a conversation lands in the text that a template makes of it.
//
// Searching for an answer's text would also find it in the question. Nor can the conversation be
// rendered turn by turn, since some templates write a turn differently once another follows it. So
// it is rendered once more, with a numbered mark inside each text. If that changes nothing but
// adds the marks, their positions are exact, and a missing mark is text that the template drops.

#include <algorithm>
#include <cstddef>
#include <ctime>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/chat/chat_template.hpp"
#include "lockstep/core/range.hpp"

namespace lockstep::detail {

inline std::size_t common_prefix(std::string_view one, std::string_view other) {
  return static_cast<std::size_t>(
      std::mismatch(one.begin(), one.end(), other.begin(), other.end()).first - one.begin());
}

inline std::size_t common_suffix(std::string_view one, std::string_view other) {
  return static_cast<std::size_t>(
      std::mismatch(one.rbegin(), one.rend(), other.rbegin(), other.rend()).first - one.rbegin());
}

/// A number, a boolean or a short string with no space, such as an id.
inline bool is_short_tag(const jinja::Value& value) {
  return value.is_number() || (value.is_text() && value.text().size() <= 64 &&
                               value.text().find_first_of(" \t\r\n") == std::string::npos);
}

/// Whether a message's field holds something that the model should see.
inline bool must_reach_text(const Conversation& conversation, const std::string& name,
                            const jinja::Value& value) {
  if (value.is_text() ? jinja::strip(value.text()).empty() : value.items().empty()) {
    return false;
  }
  const std::vector<std::string>& unasked = conversation.bookkeeping;
  return jinja::is_one_of(name, {"content", "reasoning_content", "reasoning", "thinking"}) ||
         (name != "role" && name != "weight" && !is_short_tag(value) &&
          std::find(unasked.begin(), unasked.end(), name) == unasked.end());
}

/// A place in a conversation that gets a mark. Its views point into the conversation.
struct Probe {
  std::size_t message = 0;  ///< For `tools`, the number of messages.
  std::string_view field = {};
  std::string_view before = {};  ///< For a text's first probe, what comes before it.
  std::string_view after = {};   ///< For its last, what comes after it.
  bool enclosed = false;         ///< A tag such as </think> follows it.
  bool replaces = false;         ///< The value has no text, so the mark takes its place.
  bool shown = false;
  std::optional<std::size_t> at = {};  ///< Its byte in the rendered text.
};

/// Copies a conversation with marks at some of its probes, which are numbered in order. A mark is
/// all digits, so that changes of case and JSON's escapes leave it whole.
class Marker {
 public:
  /// `stem` starts each mark. If `probes` is not null, it gets them all.
  Marker(std::string_view stem, Range marked, std::vector<Probe>* probes)
      : stem_(stem), marked_(marked), probes_(probes) {}

  /// A 9, then digits below 8. So no mark can start inside another, and an 8 can end one.
  static std::string stem_for(std::string_view text) {
    std::string stem = "9370";
    for (std::size_t salt = 0; text.find(stem) != std::string_view::npos; ++salt) {
      stem = "9" + octal(std::hash<std::string_view>()(text) + salt);
    }
    return stem;
  }

  static std::string mark(std::string_view stem, std::size_t probe) {
    return std::string(stem) + octal(probe) + '8';
  }

  /// The first `count` messages, and the tools.
  Conversation copy(const Conversation& conversation, std::size_t count) {
    Conversation copied;
    copied.messages.reserve(count);
    for (place_.message = 0; place_.message < count; ++place_.message) {
      copied.messages.push_back(copy_message(conversation, conversation.messages[place_.message]));
    }
    place_.field = "tools";
    in_tools_ = true;
    const bool asked = count == conversation.messages.size() && conversation.tools.truthy();
    copied.tools = asked ? copy_field(conversation.tools) : conversation.tools;
    return copied;
  }

 private:
  using Value = jinja::Value;

  static std::string octal(std::size_t number) {
    std::string digits;  // The lowest first.
    for (; number != 0; number /= 8) {
      digits += static_cast<char>('0' + number % 8);
    }
    return digits;
  }

  /// The next thing like <think> or <|end|>, or else the end of the text.
  static Range next_tag(std::string_view text, std::size_t from) {
    for (; (from = text.find('<', from)) != std::string_view::npos; ++from) {
      const std::string_view name = text.substr(from + 1, 48);
      const std::size_t size = name.find_first_of("<> \t\r\n");
      if (size != std::string_view::npos && name[size] == '>') {
        return {from, from + size + 2};
      }
    }
    return {text.size(), text.size()};
  }

  std::string next_mark(Probe probe) {
    probe.message = place_.message;
    probe.field = place_.field;
    if (probes_ != nullptr) {
      probes_->push_back(probe);
    }
    const std::size_t number = count_++;
    return number >= marked_.begin && number < marked_.end ? mark(stem_, number) : std::string();
  }

  Value replaced(const Value& value, bool shown) {
    std::string mark = next_mark({.replaces = true, .shown = shown});
    return mark.empty() ? value : Value::string(std::move(mark));
  }

  Value copy_message(const Conversation& conversation, const Value& message) {
    jinja::Values entries = message.items();
    const std::size_t first = count_;
    for (std::size_t index = 0; index + 1 < entries.size(); index += 2) {
      place_.field = entries[index].text();
      if (must_reach_text(conversation, entries[index].text(), entries[index + 1])) {
        entries[index + 1] = copy_field(entries[index + 1]);
      }
    }
    // A blank message has nothing to show, but its turn has a place.
    for (std::size_t index = 0; count_ == first && index + 1 < entries.size(); index += 2) {
      if (place_.field = entries[index].text(); place_.field == "content") {
        entries[index + 1] = replaced(entries[index + 1], true);
      }
    }
    return Value::list(std::move(entries), jinja::Kind::dict);
  }

  /// Every field gets at least one probe.
  Value copy_field(const Value& value) {
    const std::size_t first = count_;
    for (const bool every_text : {false, true}) {
      if (Value copied = copy_value(value, "", every_text); count_ != first) {
        return copied;
      }
    }
    return replaced(value, false);
  }

  /// Templates may drop a call's id and type, and rewrite a tool's parameters in their own way.
  Value copy_value(const Value& value, std::string_view key, bool every_text) {
    if (value.is_text()) {
      const bool asked = every_text || key == "name" || (key != "id" && !is_short_tag(value));
      return asked ? copy_text(value.text()) : value;
    }
    if (!value.has_items() || (in_tools_ && !key.empty() && key != "function")) {
      return value;
    }
    jinja::Values items = value.items();
    const bool keyed = value.is(jinja::Kind::dict);
    for (std::size_t index = keyed ? 1 : 0; index < items.size(); index += keyed ? 2 : 1) {
      const std::string_view name = keyed ? std::string_view(items[index - 1].text()) : "";
      items[index] = copy_value(value.items()[index], name, every_text || name == "arguments");
    }
    return Value::list(std::move(items), value.kind());
  }

  /// Templates trim texts and split them at tags. So the probes are at the start of the first
  /// stretch between tags, and at the end of each, inside its spaces.
  Value copy_text(std::string_view text) {
    std::vector<std::pair<std::size_t, bool>> spots;  // An offset, and whether a tag follows.
    for (std::size_t from = 0; from < text.size();) {
      const Range tag = next_tag(text, from);
      const std::string_view stretch = jinja::strip(text.substr(from, tag.begin - from));
      if (!stretch.empty()) {
        const auto begin = static_cast<std::size_t>(stretch.data() - text.data());
        if (spots.empty()) {
          spots.emplace_back(begin, !tag.empty());
        }
        spots.emplace_back(begin + stretch.size(), !tag.empty());
      }
      from = tag.end;
    }
    if (const std::size_t end = jinja::strip_right(text).size(); spots.empty() && end != 0) {
      spots.emplace_back(end, false);
    }
    std::string copied;
    std::size_t done = 0;
    for (std::size_t index = 0; index < spots.size(); ++index) {
      const auto [offset, enclosed] = spots[index];
      copied += text.substr(done, offset - done);
      copied += next_mark({.before = index == 0 ? text.substr(0, offset) : "",
                           .after = index + 1 == spots.size() ? text.substr(offset) : "",
                           .enclosed = enclosed});
      done = offset;
    }
    return Value::string(std::move(copied.append(text.substr(done))));
  }

  std::string_view stem_;
  Range marked_;
  std::vector<Probe>* probes_;
  Probe place_;  // The message and the field that are being copied.
  bool in_tools_ = false;
  std::size_t count_ = 0;
};

/// A conversation's text, and where its probes are in it. The arguments must outlive it.
class ProbedText {
 public:
  ProbedText(const ChatTemplate& chat_template, const Conversation& conversation, std::time_t now)
      : template_(chat_template),
        conversation_(conversation),
        now_(now),
        text_(chat_template.render(conversation, false, now)),
        stem_(Marker::stem_for(text_)) {
    const Conversation marked = Marker(stem_, {0, std::string::npos}, &probes_)
                                    .copy(conversation, conversation.messages.size());
    locate({0, probes_.size()}, render(marked, false));
  }

  const Conversation& conversation() const { return conversation_; }
  const std::string& text() const { return text_; }
  const std::vector<Probe>& probes() const { return probes_; }

  const std::string& template_name() const {
    return template_.for_conversation(conversation_).name();
  }

  /// What follows a probe when only the first `count` messages are rendered, if it shows then.
  std::optional<std::string> text_after(std::size_t probe, std::size_t count, bool as_prompt) {
    const std::optional<std::string> text = render_marked({probe, probe + 1}, count, as_prompt);
    const std::string mark = Marker::mark(stem_, probe);
    const std::size_t at = text ? text->find(mark) : std::string::npos;
    return at == std::string::npos ? std::nullopt : std::optional(text->substr(at + mark.size()));
  }

 private:
  /// A few renderings are usual. A template that reacts to every mark would need one for each.
  static constexpr std::size_t free_renderings = 64;
  static constexpr std::size_t most_bytes = std::size_t{64} << 20U;

  /// Gives nothing if the template refuses.
  std::optional<std::string> render(const Conversation& conversation, bool as_prompt) const {
    try {
      return template_.render(conversation, as_prompt, now_);
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  std::optional<std::string> render_marked(Range marked, std::size_t count, bool as_prompt) {
    const std::size_t bytes = text_.size() + sizeof(Probe) * probes_.size();
    if (++renderings_ > free_renderings + most_bytes / (bytes + 4096)) {
      fail(template_name(), " rewrites so many of the messages that finding the answers passes ",
           "the limit of ", renderings_ - 1, " renderings. Split the conversation");
    }
    return render(Marker(stem_, marked, nullptr).copy(conversation_, count), as_prompt);
  }

  /// `marked` has the marks of `which`. If they change the text, each half is tried by itself.
  void locate(Range which, const std::optional<std::string>& marked) {
    if (which.empty() || (marked && locate_together(which, *marked))) {
      return;
    }
    if (which.size() == 1) {
      locate_alone(which.begin, marked);
      return;
    }
    const std::size_t middle = which.begin + which.size() / 2;
    for (const Range half : {Range{which.begin, middle}, Range{middle, which.end}}) {
      locate(half, render_marked(half, conversation_.messages.size(), false));
    }
  }

  bool locate_together(Range which, std::string_view marked) {
    std::vector<std::pair<std::size_t, std::size_t>> found;  // A probe, and its byte.
    std::size_t done = 0;
    while (true) {
      const std::string_view piece = marked.substr(0, marked.find(stem_));
      if (!std::string_view(text_).substr(done).starts_with(piece)) {
        return false;
      }
      done += piece.size();
      if (piece.size() == marked.size()) {
        break;
      }
      marked.remove_prefix(piece.size() + stem_.size());
      const std::size_t digits = marked.substr(0, 16).find_first_not_of("01234567");
      if (digits == std::string_view::npos || marked[digits] != '8') {
        return false;
      }
      std::size_t probe = 0;
      for (std::size_t index = digits; index-- > 0;) {
        probe = probe * 8 + static_cast<std::size_t>(marked[index] - '0');
      }
      if (probe < which.begin || probe >= which.end) {
        return false;
      }
      found.emplace_back(probe, done);
      marked.remove_prefix(digits + 1);
    }
    if (done != text_.size()) {
      return false;
    }
    for (const auto& [probe, at] : found) {
      probes_[probe].shown = true;
      probes_[probe].at = probes_[probe].at.value_or(at);
    }
    return true;
  }

  /// The mark changes the text, so its place is where the two texts part, or else meet again.
  void locate_alone(std::size_t number, const std::optional<std::string>& marked) {
    Probe& probe = probes_[number];
    const std::string mark = Marker::mark(stem_, number);
    const std::size_t found = marked ? marked->find(mark) : std::string::npos;
    probe.shown = probe.shown || !marked || probe.replaces || found != std::string::npos;
    if (found == std::string::npos) {
      return;
    }
    const std::string_view rest = std::string_view(*marked).substr(found + mark.size());
    std::size_t at = std::min(common_prefix(text_, *marked), found);
    if (at < found && text_.ends_with(rest)) {
      at = text_.size() - rest.size();
    }
    while (at > 0 && at < text_.size() && continues_character(text_[at])) {
      --at;
    }
    probe.at = at;
  }

  const ChatTemplate& template_;
  const Conversation& conversation_;
  std::time_t now_;
  std::string text_;
  std::string stem_;
  std::vector<Probe> probes_;
  std::size_t renderings_ = 0;
};

}  // namespace lockstep::detail
