#pragma once

// From conversations to ids. Needs the target lockstep::io.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/chat/answers.hpp"
#include "lockstep/chat/chat_template.hpp"
#include "lockstep/data/examples.hpp"
#include "lockstep/data/tokenizer.hpp"

namespace lockstep {

/// How one model reads conversations. It keeps working memory, so it is for one thread.
///
/// With no template, a conversation is one prompt and one answer: their tokens in turn, between the
/// tokenizer's BOS and EOS. With no tokenizer, a token is a byte.
class ChatFormat {
 public:
  /// `date` is as in `ChatTemplate::Options`.
  ChatFormat(std::optional<Tokenizer> tokenizer, std::optional<ChatTemplate> chat_template,
             const std::string& date = {})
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

  bool has_template() const { return template_.has_value(); }

  /// The special token that the template writes after an answer. A base model's files often name
  /// only the end of a text.
  std::optional<std::int32_t> end_of_turn() const { return end_of_turn_; }

  /// The tokens that end an answer: the model's end tokens, and `end_of_turn`.
  const std::vector<std::int32_t>& end_tokens() const { return end_tokens_; }

  /// For the library: the ids that `prompt` has after a user's message.
  const std::vector<std::int32_t>& prompt_end() const { return prompt_end_; }

  /// The ids that transformers' `apply_chat_template` gives. Each answer of the assistant is
  /// trained on, from the end of the generation prompt through the token that ends its turn. It
  /// throws if the template leaves out part of the conversation, or if the last answer has no end.
  Example encode(std::span<const Message> messages) {
    return encode(detail::Conversation::of(messages));
  }

  /// For the library's readers.
  Example encode(const detail::Conversation& conversation) {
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

  /// The ids that the model continues with its answer. With no template it sees the last message
  /// alone.
  std::vector<std::int32_t> prompt(std::span<const Message> messages) {
    if (messages.empty()) {
      detail::fail("a prompt needs at least one message");
    }
    return template_ ? ids_of(template_->render(detail::Conversation::of(messages), true, now_))
                     : plain_prompt(to_valid_utf8(messages.back().content));
  }

  /// The bytes of `ids`, which may end inside a character.
  std::string decode(std::span<const std::int32_t> ids) const {
    return tokenizer_ ? tokenizer_->decode(ids) : std::string(ids.begin(), ids.end());
  }

 private:
  /// Turns bytes of a text into indices of its ids.
  class TokenPlaces {
   public:
    TokenPlaces(ChatFormat& format, std::string_view text, const std::vector<std::int32_t>& ids)
        : format_(format), text_(text), ids_(ids) {
      starts_.reserve(ids.size() + 1);
      starts_.push_back(0);
      for (std::size_t index = 0; spelled_ && index < ids.size(); ++index) {
        const std::string bytes = format.decode({&ids[index], 1});
        spelled_ = text.substr(starts_.back()).starts_with(bytes);
        starts_.push_back(starts_.back() + bytes.size());
      }
      spelled_ = spelled_ && starts_.back() == text.size();
    }

    /// The tokens that lie wholly before a byte, and one more if `rounded_up` and it cuts a token.
    std::size_t before(std::size_t byte, bool rounded_up) {
      if (byte == text_.size()) {
        return ids_.size();
      }
      if (spelled_) {
        const auto start = std::upper_bound(starts_.begin(), starts_.end(), byte) - 1;
        return static_cast<std::size_t>(start - starts_.begin()) +
               (rounded_up && *start < byte ? 1 : 0);
      }
      const Place from = byte >= settled_.byte ? settled_ : Place();
      const std::vector<std::int32_t> head =
          format_.ids_of(text_.substr(from.byte, byte - from.byte));
      const auto [ours, theirs] =
          std::mismatch(head.begin(), head.end(),
                        ids_.begin() + static_cast<std::ptrdiff_t>(from.token), ids_.end());
      return static_cast<std::size_t>(theirs - ids_.begin()) +
             (rounded_up && ours != head.end() && theirs != ids_.end() ? 1 : 0);
    }

    /// Says that an end token comes soon after `byte`. Where the ids do not spell the text, it is
    /// tokenized again only from the last such token, which keeps the time linear.
    void settle(std::size_t token, std::size_t byte) {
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

   private:
    struct Place {
      std::size_t token = 0;
      std::size_t byte = 0;
    };

    ChatFormat& format_;
    std::string_view text_;
    const std::vector<std::int32_t>& ids_;
    std::vector<std::size_t> starts_;
    bool spelled_ = true;  // A normalizer or a prefix space makes the ids spell another text.
    Place settled_;
  };

  bool ends_turn(std::int32_t id) const {
    return std::find(end_tokens_.begin(), end_tokens_.end(), id) != end_tokens_.end();
  }

  std::vector<std::int32_t> ids_of(std::string_view text) {
    std::vector<std::int32_t> ids;
    if (encoder_) {
      encoder_->encode(text, false, ids);
    } else {
      const auto* bytes = reinterpret_cast<const std::uint8_t*>(text.data());
      ids.assign(bytes, bytes + text.size());
    }
    return ids;
  }

  std::vector<std::int32_t> plain_prompt(std::string_view text) {
    std::vector<std::int32_t> ids = ids_of(text);
    const auto first = tokenizer_ ? tokenizer_->first_token() : std::nullopt;
    if (first && (ids.empty() || ids.front() != *first)) {
      ids.insert(ids.begin(), *first);
    }
    return ids;
  }

  Example encode_pair(const detail::Conversation& conversation) {
    const auto field = [&](std::size_t turn, std::string_view name) {
      const detail::jinja::Value* value = conversation.messages[turn].find(name);
      return value == nullptr ? std::string() : value->text();
    };
    if (conversation.messages.size() != 2 || field(0, "role") != "user" ||
        field(1, "role") != "assistant") {
      detail::fail("the model has no chat template, so it reads only a prompt and its answer");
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
    example.trained.resize(example.ids.size(),
                           detail::is_learned(conversation.messages[1]) ? 1 : 0);
    return example;
  }

  static void require_only_content(const detail::Conversation& conversation) {
    const auto refuse = [](std::string_view field) {
      detail::fail("the model has no chat template, so it would never see \"",
                   detail::excerpt(field),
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

  std::optional<Tokenizer> tokenizer_;
  std::optional<ChatTemplate> template_;
  std::time_t now_;
  std::optional<detail::TextEncoder> encoder_;
  std::optional<std::string> cue_;  // What a prompt has after a user's message.
  std::vector<std::int32_t> prompt_end_;
  std::optional<std::int32_t> end_of_turn_;
  std::vector<std::int32_t> end_tokens_;
};

}  // namespace lockstep
