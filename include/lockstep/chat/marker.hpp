#pragma once

// Which parts of a conversation must reach its text, and copies of it with marks in those parts.

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/chat/chat_template.hpp"
#include "lockstep/core/range.hpp"

namespace lockstep::detail {

/// Whether a message's field holds something that the model should see.
bool must_reach_text(const Conversation& conversation, const std::string& name,
                     const jinja::Value& value);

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

  /// A prefix for marks that is not in `text`: a 9, then digits below 8. No mark can then start
  /// inside another, and an 8 can end one.
  static std::string stem_for(std::string_view text);

  static std::string mark(std::string_view stem, std::size_t probe);

  /// The first `count` messages, and the tools.
  Conversation copy(const Conversation& conversation, std::size_t count);

 private:
  using Value = jinja::Value;

  static std::string octal(std::size_t number);

  /// The next thing like <think> or <|end|>, or else the end of the text.
  static Range next_tag(std::string_view text, std::size_t from);

  std::string next_mark(Probe probe);
  Value replaced(const Value& value, bool shown);
  Value copy_message(const Conversation& conversation, const Value& message);

  /// Every field gets at least one probe.
  Value copy_field(const Value& value);

  /// Templates may drop a call's id and type, and rewrite a tool's parameters in their own way.
  Value copy_value(const Value& value, std::string_view key, bool every_text);

  /// Templates trim texts and split them at tags. So the probes are at the start of the first
  /// stretch between tags, and at the end of each, inside its spaces.
  Value copy_text(std::string_view text);

  std::string_view stem_;
  Range marked_;
  std::vector<Probe>* probes_;
  Probe place_;  // The message and the field that are being copied.
  bool in_tools_ = false;
  std::size_t count_ = 0;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/chat/marker.ipp"
#endif
