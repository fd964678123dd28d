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
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/chat/chat_template.hpp"
#include "lockstep/chat/marker.hpp"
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

  /// Returns nothing if the template raises an error.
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

  /// For a mark that changes the text around it: takes the first or the last byte that differs.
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
