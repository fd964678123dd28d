#pragma once

#include <algorithm>
#include <functional>
#include <utility>

#include "lockstep/chat/marker.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep::detail {

/// A number, a boolean or a short string with no space, such as an id.
inline bool is_short_tag(const jinja::Value& value) {
  return value.is_number() || (value.is_text() && value.text().size() <= 64 &&
                               value.text().find_first_of(" \t\r\n") == std::string::npos);
}

/// Spaces, or an empty <think> block, which reasoning models write before a tool call.
inline bool says_nothing(std::string_view text) {
  constexpr std::string_view opening = "<think>";
  text = jinja::strip(text);
  return text.empty() ||
         (text.starts_with(opening) && jinja::strip(text.substr(opening.size())) == "</think>");
}

LOCKSTEP_INLINE bool must_reach_text(const Conversation& conversation, const std::string& name,
                                     const jinja::Value& value) {
  if (value.is_text() ? says_nothing(value.text()) : value.items().empty()) {
    return false;
  }
  const std::vector<std::string>& unasked = conversation.bookkeeping;
  return jinja::is_one_of(name, {"content", "reasoning_content", "reasoning", "thinking"}) ||
         (name != "role" && name != "weight" && !is_short_tag(value) &&
          std::find(unasked.begin(), unasked.end(), name) == unasked.end());
}

LOCKSTEP_INLINE std::string Marker::stem_for(std::string_view text) {
  std::string stem = "9370";
  for (std::size_t salt = 0; text.find(stem) != std::string_view::npos; ++salt) {
    stem = "9" + octal(std::hash<std::string_view>()(text) + salt);
  }
  return stem;
}

LOCKSTEP_INLINE std::string Marker::mark(std::string_view stem, std::size_t probe) {
  return std::string(stem) + octal(probe) + '8';
}

LOCKSTEP_INLINE Conversation Marker::copy(const Conversation& conversation, std::size_t count) {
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

LOCKSTEP_INLINE std::string Marker::octal(std::size_t number) {
  std::string digits;  // The lowest first.
  for (; number != 0; number /= 8) {
    digits += static_cast<char>('0' + number % 8);
  }
  return digits;
}

LOCKSTEP_INLINE Range Marker::next_tag(std::string_view text, std::size_t from) {
  for (; (from = text.find('<', from)) != std::string_view::npos; ++from) {
    const std::string_view name = text.substr(from + 1, 48);
    const std::size_t size = name.find_first_of("<> \t\r\n");
    if (size != std::string_view::npos && name[size] == '>') {
      return {from, from + size + 2};
    }
  }
  return {text.size(), text.size()};
}

LOCKSTEP_INLINE std::string Marker::next_mark(Probe probe) {
  probe.message = place_.message;
  probe.field = place_.field;
  if (probes_ != nullptr) {
    probes_->push_back(probe);
  }
  const std::size_t number = count_++;
  return number >= marked_.begin && number < marked_.end ? mark(stem_, number) : std::string();
}

LOCKSTEP_INLINE Marker::Value Marker::replaced(const Value& value, bool shown) {
  std::string mark = next_mark({.replaces = true, .shown = shown});
  return mark.empty() ? value : Value::string(std::move(mark));
}

LOCKSTEP_INLINE Marker::Value Marker::copy_message(const Conversation& conversation,
                                                   const Value& message) {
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

LOCKSTEP_INLINE Marker::Value Marker::copy_field(const Value& value) {
  const std::size_t first = count_;
  for (const bool every_text : {false, true}) {
    if (Value copied = copy_value(value, "", every_text); count_ != first) {
      return copied;
    }
  }
  return replaced(value, false);
}

LOCKSTEP_INLINE Marker::Value Marker::copy_value(const Value& value, std::string_view key,
                                                 bool every_text) {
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

LOCKSTEP_INLINE Marker::Value Marker::copy_text(std::string_view text) {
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

}  // namespace lockstep::detail
