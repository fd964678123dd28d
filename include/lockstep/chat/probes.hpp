#pragma once

// Finds where each part of a conversation lands in the text that a template makes of it.
//
// Searching for an answer's text would also find it in the question. Nor can the conversation be
// rendered turn by turn, since some templates write a turn differently once another follows it. So
// it is rendered once more, with a numbered mark inside each text. If that changes nothing but
// adds the marks, their positions are exact, and a missing mark is text that the template drops.

#include <cstddef>
#include <ctime>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/chat/chat_template.hpp"
#include "lockstep/chat/marker.hpp"
#include "lockstep/core/range.hpp"

namespace lockstep::detail {

std::size_t common_prefix(std::string_view one, std::string_view other);
std::size_t common_suffix(std::string_view one, std::string_view other);

/// A conversation's text, and where its probes are in it. The arguments must outlive it.
class ProbedText {
 public:
  ProbedText(const ChatTemplate& chat_template, const Conversation& conversation, std::time_t now);

  const Conversation& conversation() const { return conversation_; }
  const std::string& text() const { return text_; }
  const std::vector<Probe>& probes() const { return probes_; }

  const std::string& template_name() const;

  /// What follows a probe when only the first `count` messages are rendered, if it shows then.
  std::optional<std::string> text_after(std::size_t probe, std::size_t count, bool as_prompt);

 private:
  /// A few renderings are usual. A template that reacts to every mark would need one for each.
  static constexpr std::size_t free_renderings = 64;
  static constexpr std::size_t most_bytes = std::size_t{64} << 20U;

  /// Returns nothing if the template raises an error.
  std::optional<std::string> render(const Conversation& conversation, bool as_prompt) const;

  std::optional<std::string> render_marked(Range marked, std::size_t count, bool as_prompt);

  /// `marked` has the marks of `which`. If they change the text, each half is tried by itself.
  void locate(Range which, const std::optional<std::string>& marked);

  bool locate_together(Range which, std::string_view marked);

  /// For a mark that changes the text around it: takes the first or the last byte that differs.
  void locate_alone(std::size_t number, const std::optional<std::string>& marked);

  const ChatTemplate& template_;
  const Conversation& conversation_;
  std::time_t now_;
  std::string text_;
  std::string stem_;
  std::vector<Probe> probes_;
  std::size_t renderings_ = 0;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/chat/probes.ipp"
#endif
