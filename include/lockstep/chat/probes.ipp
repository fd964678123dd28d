#pragma once

#include <algorithm>
#include <utility>

#include "lockstep/chat/probes.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::size_t common_prefix(std::string_view one, std::string_view other) {
  return static_cast<std::size_t>(
      std::mismatch(one.begin(), one.end(), other.begin(), other.end()).first - one.begin());
}

LOCKSTEP_INLINE std::size_t common_suffix(std::string_view one, std::string_view other) {
  return static_cast<std::size_t>(
      std::mismatch(one.rbegin(), one.rend(), other.rbegin(), other.rend()).first - one.rbegin());
}

LOCKSTEP_INLINE ProbedText::ProbedText(const ChatTemplate& chat_template,
                                       const Conversation& conversation, std::time_t now)
    : template_(chat_template),
      conversation_(conversation),
      now_(now),
      text_(chat_template.render(conversation, false, now)),
      stem_(Marker::stem_for(text_)) {
  const Conversation marked = Marker(stem_, {0, std::string::npos}, &probes_)
                                  .copy(conversation, conversation.messages.size());
  locate({0, probes_.size()}, render(marked, false));
}

LOCKSTEP_INLINE const std::string& ProbedText::template_name() const {
  return template_.for_conversation(conversation_).name();
}

LOCKSTEP_INLINE std::optional<std::string> ProbedText::text_after(std::size_t probe,
                                                                  std::size_t count,
                                                                  bool as_prompt) {
  const std::optional<std::string> text = render_marked({probe, probe + 1}, count, as_prompt);
  const std::string mark = Marker::mark(stem_, probe);
  const std::size_t at = text ? text->find(mark) : std::string::npos;
  return at == std::string::npos ? std::nullopt : std::optional(text->substr(at + mark.size()));
}

LOCKSTEP_INLINE std::optional<std::string> ProbedText::render(const Conversation& conversation,
                                                              bool as_prompt) const {
  try {
    return template_.render(conversation, as_prompt, now_);
  } catch (const Error&) {
    return std::nullopt;
  }
}

LOCKSTEP_INLINE std::optional<std::string> ProbedText::render_marked(Range marked,
                                                                     std::size_t count,
                                                                     bool as_prompt) {
  const std::size_t bytes = text_.size() + sizeof(Probe) * probes_.size();
  if (++renderings_ > free_renderings + most_bytes / (bytes + 4096)) {
    fail(template_name(), " rewrites so many of the messages that finding the answers passes ",
         "the limit of ", renderings_ - 1, " renderings. Split the conversation");
  }
  return render(Marker(stem_, marked, nullptr).copy(conversation_, count), as_prompt);
}

LOCKSTEP_INLINE void ProbedText::locate(Range which, const std::optional<std::string>& marked) {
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

LOCKSTEP_INLINE bool ProbedText::locate_together(Range which, std::string_view marked) {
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

LOCKSTEP_INLINE void ProbedText::locate_alone(std::size_t number,
                                              const std::optional<std::string>& marked) {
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

}  // namespace lockstep::detail
