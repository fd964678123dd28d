#pragma once

#include <algorithm>
#include <utility>

#include "lockstep/chat/chat_format.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep {

LOCKSTEP_INLINE ChatFormat::ChatFormat(std::optional<Tokenizer> tokenizer,
                                       std::optional<ChatTemplate> chat_template,
                                       const std::string& date)
    : tokenizer_(std::move(tokenizer)),
      template_(std::move(chat_template)),
      now_(detail::start_of_day(date)) {
  if (template_) {
    cue_ = detail::text_after_turns(*template_, 1, now_);
  }
  if (tokenizer_) {
    encoder_.emplace(*tokenizer_->model_);
    end_tokens_ = tokenizer_->end_tokens();
    end_of_turn_ =
        template_ ? detail::end_of_turn(*tokenizer_->model_, *template_, now_) : std::nullopt;
    if (end_of_turn_ && !ends_turn(*end_of_turn_)) {
      end_tokens_.push_back(*end_of_turn_);
    }
  }
  prompt_end_ = ids_of(cue_.value_or(""));
}

LOCKSTEP_INLINE Example ChatFormat::encode(std::span<const Message> messages) {
  return encode(detail::Conversation::of(messages));
}

LOCKSTEP_INLINE Example ChatFormat::encode(const detail::Conversation& conversation) {
  if (!template_) {
    return encode_pair(conversation);
  }
  detail::ProbedText probed(*template_, conversation, now_);
  detail::require_shown(probed);
  Example example{.ids = ids_of(probed.text())};
  example.trained.resize(example.ids.size());
  TokenPlaces places(*this, probed.text(), example.ids);
  bool ended = true;
  for (const detail::Answer& answer : detail::AnswerFinder::find(probed, cue_)) {
    const std::size_t begin = places.before(answer.bytes.begin, false);
    const std::size_t limit = places.before(answer.limit, false);
    std::size_t end = places.before(answer.bytes.end, true);
    std::size_t last = end;
    while (last < limit && !ends_turn(example.ids[last])) {
      ++last;
    }
    // An answer may also hold its own end token.
    ended = last < limit || (end > begin && ends_turn(example.ids[end - 1]));
    if (last < limit) {
      end = last + 1;
      places.settle(last, answer.bytes.end);
    } else if (!ended) {
      end = places.before(detail::end_without_token(probed, answer), true);
    }
    for (std::size_t index = begin; index < end; ++index) {
      example.trained[index] = 1;
    }
  }
  if (!ended) {
    detail::fail(probed.template_name(), " writes no end token after the last answer, so the ",
                 "model would never stop. ",
                 tokenizer_ ? "Give a template that writes eos_token there with "
                              "--chat-template, or give chatml"
                            : "Start from a model that has a tokenizer");
  }
  return example;
}

LOCKSTEP_INLINE std::vector<std::int32_t> ChatFormat::prompt(std::span<const Message> messages) {
  return prompt(detail::Conversation::of(messages));
}

LOCKSTEP_INLINE std::vector<std::int32_t> ChatFormat::prompt(
    const detail::Conversation& conversation) {
  if (conversation.messages.empty()) {
    detail::fail("a prompt needs at least one message");
  }
  return template_
             ? ids_of(template_->render(conversation, true, now_))
             : plain_prompt(to_valid_utf8(conversation.messages.back().find("content")->text()));
}

LOCKSTEP_INLINE std::string ChatFormat::decode(std::span<const std::int32_t> ids) const {
  return tokenizer_ ? tokenizer_->decode(ids) : std::string(ids.begin(), ids.end());
}

LOCKSTEP_INLINE ChatFormat::TokenPlaces::TokenPlaces(ChatFormat& format, std::string_view text,
                                                     const std::vector<std::int32_t>& ids)
    : format_(format), text_(text), ids_(ids) {
  starts_.reserve(ids.size() + 1);
  starts_.push_back(0);
  for (std::size_t index = 0; spelled_ && index < ids.size(); ++index) {
    const std::string_view bytes =
        format.tokenizer_ ? format.tokenizer_->model_->spelling(ids[index]) : text.substr(index, 1);
    spelled_ = text.substr(starts_.back()).starts_with(bytes);
    starts_.push_back(starts_.back() + bytes.size());
  }
  spelled_ = spelled_ && starts_.back() == text.size();
}

LOCKSTEP_INLINE std::size_t ChatFormat::TokenPlaces::before(std::size_t byte, bool rounded_up) {
  if (byte == text_.size()) {
    return ids_.size();
  }
  if (spelled_) {
    const auto start = std::upper_bound(starts_.begin(), starts_.end(), byte) - 1;
    return static_cast<std::size_t>(start - starts_.begin()) +
           (rounded_up && *start < byte ? 1 : 0);
  }
  const Place from = byte >= settled_.byte ? settled_ : Place();
  const std::vector<std::int32_t> head = format_.ids_of(text_.substr(from.byte, byte - from.byte));
  const auto [ours, theirs] = std::mismatch(
      head.begin(), head.end(), ids_.begin() + static_cast<std::ptrdiff_t>(from.token), ids_.end());
  return static_cast<std::size_t>(theirs - ids_.begin()) +
         (rounded_up && ours != head.end() && theirs != ids_.end() ? 1 : 0);
}

LOCKSTEP_INLINE void ChatFormat::TokenPlaces::settle(std::size_t token, std::size_t byte) {
  if (spelled_) {
    return;
  }
  const std::string spelling = format_.decode({&ids_[token], 1});
  const std::size_t at = text_.find(spelling, byte);
  if (at != std::string_view::npos && before(at, true) == token &&
      format_.ids_of(spelling) == std::vector{ids_[token]}) {
    settled_ = {token, at};
  }
}

LOCKSTEP_INLINE bool ChatFormat::ends_turn(std::int32_t id) const {
  return std::find(end_tokens_.begin(), end_tokens_.end(), id) != end_tokens_.end();
}

LOCKSTEP_INLINE std::vector<std::int32_t> ChatFormat::ids_of(std::string_view text) {
  std::vector<std::int32_t> ids;
  if (encoder_) {
    encoder_->encode(text, false, ids);
  } else {
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(text.data());
    ids.assign(bytes, bytes + text.size());
  }
  return ids;
}

LOCKSTEP_INLINE std::vector<std::int32_t> ChatFormat::plain_prompt(std::string_view text) {
  std::vector<std::int32_t> ids = ids_of(text);
  const auto first = tokenizer_ ? tokenizer_->first_token() : std::nullopt;
  if (first && (ids.empty() || ids.front() != *first)) {
    ids.insert(ids.begin(), *first);
  }
  return ids;
}

LOCKSTEP_INLINE Example ChatFormat::encode_pair(const detail::Conversation& conversation) {
  const auto field = [&](std::size_t turn, std::string_view name) {
    const detail::jinja::Value* value = conversation.messages[turn].find(name);
    return value == nullptr ? std::string() : value->text();
  };
  if (conversation.messages.size() != 2 || field(0, "role") != "user" ||
      field(1, "role") != "assistant") {
    detail::fail(
        "the model has no chat template, so it reads only a prompt and its answer. Give one with "
        "--chat-template, such as chatml");
  }
  require_only_content(conversation);
  Example example{.ids = plain_prompt(field(0, "content"))};
  example.trained.resize(example.ids.size());
  const std::vector<std::int32_t> answer = ids_of(field(1, "content"));
  example.ids.insert(example.ids.end(), answer.begin(), answer.end());
  const auto end = tokenizer_ ? tokenizer_->end_of_text() : std::nullopt;
  if (end && (answer.empty() || answer.back() != *end)) {
    example.ids.push_back(*end);
  }
  example.trained.resize(example.ids.size(), detail::is_learned(conversation.messages[1]) ? 1 : 0);
  return example;
}

LOCKSTEP_INLINE void ChatFormat::require_only_content(const detail::Conversation& conversation) {
  const auto refuse = [](std::string_view field) {
    detail::fail("the model has no chat template, so it would never see \"", detail::excerpt(field),
                 "\". Give a template that writes it with --chat-template, or remove it");
  };
  if (conversation.tools.truthy()) {
    refuse("tools");
  }
  for (const detail::jinja::Value& message : conversation.messages) {
    const detail::jinja::Values& entries = message.items();
    for (std::size_t index = 0; index + 1 < entries.size(); index += 2) {
      const std::string& name = entries[index].text();
      if (name != "content" && detail::must_reach_text(conversation, name, entries[index + 1])) {
        refuse(name);
      }
    }
  }
}

}  // namespace lockstep
