#pragma once

#include <algorithm>
#include <utility>

#include "lockstep/chat/answers.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep::detail {

inline std::string_view role_of(const jinja::Value& message) {
  const jinja::Value* role = message.find("role");
  return role == nullptr ? std::string_view() : role->text();
}

LOCKSTEP_INLINE bool is_learned(const jinja::Value& message) {
  const jinja::Value* weight = message.find("weight");
  return role_of(message) == "assistant" && (weight == nullptr || weight->truthy());
}

LOCKSTEP_INLINE std::size_t last_learned(const jinja::Values& messages) {
  const auto found = std::find_if(messages.rbegin(), messages.rend(), is_learned);
  return found == messages.rend() ? messages.size()
                                  : static_cast<std::size_t>(messages.rend() - found) - 1;
}

LOCKSTEP_INLINE std::optional<std::string> text_after_turns(const ChatTemplate& chat_template,
                                                            std::size_t turns, std::time_t now) {
  const std::string placeholder = "\x1A";  // ASCII's SUB is no space, and has no case.
  Conversation sample;
  for (std::size_t turn = 0; turn < turns; ++turn) {
    sample.add(turn % 2 == 0 ? "user" : "assistant", turn + 1 < turns ? "a" : placeholder);
  }
  try {
    const std::string text = chat_template.render(sample, turns % 2 == 1, now);
    const std::size_t at = text.find(placeholder);
    return at == std::string::npos ? std::nullopt : std::optional(text.substr(at + 1));
  } catch (const Error&) {
    return std::nullopt;  // If real conversations fail too, they will say why.
  }
}

LOCKSTEP_INLINE std::optional<std::int32_t> end_of_turn(const TokenizerModel& model,
                                                        const ChatTemplate& chat_template,
                                                        std::time_t now) {
  const std::string rest = text_after_turns(chat_template, 4, now).value_or("");
  for (const auto& [tokens, text] :
       {std::pair{&model.added, rest}, {&model.normalized_added, model.normalizer.apply(rest)}}) {
    std::size_t from = 0;
    while (const auto added = tokens->find(text, {from, text.size()})) {
      if (!jinja::strip(model.bytes_of.at(added->id)).empty()) {
        return added->id;
      }
      from = added->bytes.end;
    }
  }
  return std::nullopt;
}

[[noreturn]] inline void refuse_dropped(const ProbedText& probed, const Probe& probe) {
  const jinja::Values& messages = probed.conversation().messages;
  if (probe.message == messages.size()) {
    fail(probed.template_name(), " leaves out \"tools\", so the model would never see them. ",
         "Use a model whose template has tools, or give one with --chat-template");
  }
  const bool thought = probe.enclosed && probe.field == "content";
  const bool system = role_of(messages[probe.message]) == "system";
  fail(probed.template_name(), " leaves out ",
       thought ? "the reasoning or other tagged text in " : "", "\"", excerpt(probe.field),
       "\" of message ", probe.message + 1, " (role \"", excerpt(role_of(messages[probe.message])),
       "\"), so the model would never see it. ",
       "Give a template that writes it with --chat-template, or ",
       probe.field != "content" ? "move it into \"content\" or "
       : system                 ? "move it into a user's message or "
                                : "",
       "remove it");
}

LOCKSTEP_INLINE void require_shown(ProbedText& probed) {
  const jinja::Values& messages = probed.conversation().messages;
  const std::size_t last = last_learned(messages);
  std::vector<std::string_view> reasoning;
  for (std::size_t index = 0; index < probed.probes().size(); ++index) {
    const Probe& probe = probed.probes()[index];
    if (probe.shown) {
      continue;
    }
    if (probe.message == messages.size() || probe.message == last ||
        role_of(messages[probe.message]) != "assistant" ||
        !messages[probe.message].find(probe.field)->is_text()) {
      refuse_dropped(probed, probe);
    }
    if (probe.field == "content") {
      if (!probe.enclosed) {
        refuse_dropped(probed, probe);
      }
    } else if (std::find(reasoning.begin(), reasoning.end(), probe.field) == reasoning.end()) {
      if (!probed.text_after(index, probe.message + 1, false)) {
        refuse_dropped(probed, probe);
      }
      reasoning.push_back(probe.field);
    }
  }
}

/// Shortens a match that ends inside a tag or a character, as <think> and <tool_call> share <t.
inline std::size_t whole_tags(std::string_view text, std::size_t matched) {
  if (matched == text.size()) {
    return matched;
  }
  const std::size_t sign = text.substr(0, matched).find_last_of("<> \n");
  matched = sign != std::string_view::npos && text[sign] == '<' ? sign : matched;
  while (matched > 0 && continues_character(text[matched])) {
    --matched;
  }
  return matched;
}

LOCKSTEP_INLINE std::vector<Answer> AnswerFinder::find(
    ProbedText& probed, const std::optional<std::string>& usual_cue) {
  AnswerFinder finder(probed, usual_cue);
  const std::vector<Span> spans = finder.spans();
  std::vector<Answer> answers;
  for (std::size_t index = 0; index < spans.size(); ++index) {
    const Span& span = spans[index];
    if (!is_learned(probed.conversation().messages[span.message])) {
      continue;
    }
    const std::size_t begin = index == 0 ? span.bytes.begin : finder.start(spans[index - 1], span);
    const std::size_t next =
        index + 1 < spans.size() ? spans[index + 1].bytes.begin : probed.text().size();
    answers.push_back({{std::min(begin, span.bytes.end), span.bytes.end},
                       std::max(next, span.bytes.end),
                       span.last_probe});
  }
  return answers;
}

LOCKSTEP_INLINE std::size_t end_without_token(ProbedText& probed, const Answer& answer) {
  const Probe& probe = probed.probes()[answer.last_probe];
  const jinja::Value* calls = probed.conversation().messages[probe.message].find("tool_calls");
  if (calls == nullptr || !calls->truthy()) {
    return answer.bytes.end;
  }
  const std::size_t at = probe.at.value_or(answer.bytes.end);
  const std::string rest =
      probed.text_after(answer.last_probe, probe.message + 1, false).value_or("");
  const std::size_t shared = common_prefix(rest, std::string_view(probed.text()).substr(at));
  return std::clamp(at + whole_tags(rest, shared), answer.bytes.end, answer.limit);
}

LOCKSTEP_INLINE std::vector<AnswerFinder::Span> AnswerFinder::spans() const {
  std::vector<Span> found;
  for (std::size_t index = 0; index < probed_.probes().size(); ++index) {
    const Probe& probe = probed_.probes()[index];
    if (!probe.at || probe.message == probed_.conversation().messages.size()) {
      continue;
    }
    const std::size_t at = *probe.at;
    const Range bytes{at - common_suffix(probe.before, text_.substr(0, at)),
                      at + common_prefix(probe.after, text_.substr(at))};
    if (found.empty() || found.back().message != probe.message) {
      found.push_back({probe.message, bytes, at, index});
    }
    Span& span = found.back();
    span.last_probe = bytes.end >= span.bytes.end ? index : span.last_probe;
    span.bytes = {std::min(span.bytes.begin, bytes.begin), std::max(span.bytes.end, bytes.end)};
    span.first_at = std::min(span.first_at, at);
  }
  std::sort(found.begin(), found.end(), [](const Span& one, const Span& other) {
    return std::pair(one.first_at, one.message) < std::pair(other.first_at, other.message);
  });
  return found;
}

LOCKSTEP_INLINE std::size_t AnswerFinder::start(const Span& previous, const Span& answer) {
  const std::size_t from = previous.bytes.end;
  const std::string_view rest = text_.substr(from);
  if (usual_cue_ && rest.starts_with(*usual_cue_)) {
    const std::size_t end = from + usual_cue_->size();
    if (jinja::strip(text_.substr(end, std::max(end, answer.bytes.begin) - end)).empty()) {
      return end;
    }
  }
  auto cue = std::find_if(cues_.begin(), cues_.end(), [&](const Cue& known) {
    return known.matched > 0 && common_prefix(known.text, rest) >= known.matched;
  });
  if (cue == cues_.end() || answer.message == last_) {
    std::optional<std::string> text = probed_.text_after(previous.last_probe, answer.message, true);
    if (!text) {
      return answer.bytes.begin;
    }
    text->erase(0, common_prefix(*text, probed_.probes()[previous.last_probe].after));
    const std::size_t matched = whole_tags(*text, common_prefix(*text, rest));
    cue = cues_.insert(cues_.end(), {std::move(*text), matched});
  }
  const std::size_t matched = whole_tags(cue->text, common_prefix(cue->text, rest));
  const std::string_view missing = std::string_view(cue->text).substr(matched);
  if (answer.message == last_ && !jinja::strip(missing).empty()) {
    fail(probed_.template_name(), " ends its generation prompt with \"",
         excerpt(jinja::strip(missing)),
         "\", but writes the last answer without that, so the model would not learn to answer ",
         "the prompt that it gets. Take that out of a copy of the template, and give the copy ",
         "with --chat-template");
  }
  return missing.empty() ? from + matched : std::min(from + matched, answer.first_at);
}

}  // namespace lockstep::detail
