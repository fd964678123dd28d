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
/// tokenizer's first token and its end-of-text token. With no tokenizer, a token is a byte.
class ChatFormat {
 public:
  /// `date` is as in `ChatTemplate::Options`.
  ChatFormat(std::optional<Tokenizer> tokenizer, std::optional<ChatTemplate> chat_template,
             const std::string& date = {})
      : tokenizer_(std::move(tokenizer)),
        template_(std::move(chat_template)),
        now_(detail::start_of_day(date)) {
    if (tokenizer_) {
      encoder_.emplace(*tokenizer_->model_);
      end_tokens_ = tokenizer_->end_tokens();
      if (const std::optional<std::int32_t> end = end_of_turn(); end && !ends_turn(*end)) {
        end_tokens_.push_back(*end);
      }
    }
  }

  bool has_template() const { return template_.has_value(); }

  /// The tokens that end an answer: the model's end tokens, and the one that its template writes.
  const std::vector<std::int32_t>& end_tokens() const { return end_tokens_; }

  /// The ids that transformers' `apply_chat_template` gives. What is trained on is each answer of
  /// the assistant, through the token that ends its turn.
  Example encode(std::span<const Message> messages) {
    return encode(detail::Conversation::of(messages));
  }

  /// For the library's readers. Of the answers that start past a `context` other than 0, only the
  /// first is marked, since each may take time in proportion to the whole conversation.
  Example encode(const detail::Conversation& conversation, std::size_t context = 0) {
    if (!template_) {
      return encode_pair(conversation);
    }
    const std::string text = template_->render(conversation, false, now_);
    Example example{.ids = ids_of(text)};
    example.trained.resize(example.ids.size());
    const std::vector<Range> answers = answers_in(conversation, text, example.ids, context);
    for (std::size_t turn = 0; turn < answers.size(); ++turn) {
      const std::size_t next =
          turn + 1 < answers.size() ? answers[turn + 1].begin : example.ids.size();
      std::size_t last = answers[turn].end;
      while (last < next && !ends_turn(example.ids[last])) {
        ++last;
      }
      const std::size_t end = last < next ? last + 1 : answers[turn].end;
      for (std::size_t index = answers[turn].begin; index < end; ++index) {
        example.trained[index] = 1;
      }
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
    if (const auto first = tokenizer_ ? tokenizer_->first_token() : std::nullopt) {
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
    Example example{.ids = plain_prompt(field(0, "content"))};
    example.trained.resize(example.ids.size());
    const std::vector<std::int32_t> answer = ids_of(field(1, "content"));
    example.ids.insert(example.ids.end(), answer.begin(), answer.end());
    if (const auto end = tokenizer_ ? tokenizer_->end_of_text() : std::nullopt) {
      example.ids.push_back(*end);
    }
    example.trained.resize(example.ids.size(), 1);
    return example;
  }

  /// The special token that the template writes after an answer. A base model's files often name
  /// only the end of a text.
  std::optional<std::int32_t> end_of_turn() const {
    if (!template_ || !tokenizer_) {
      return std::nullopt;
    }
    detail::Conversation sample;
    for (int turn = 0; turn < 2; ++turn) {
      sample.add("user", "?");
      sample.add("assistant", std::string(detail::placeholder));
    }
    std::string text;
    try {
      text = template_->render(sample, false, now_);
    } catch (const Error&) {
      return std::nullopt;  // If real conversations fail too, they will say why.
    }
    const std::size_t answer = text.rfind(detail::placeholder);
    if (answer == std::string::npos) {
      return std::nullopt;
    }
    const std::string_view rest = detail::jinja::strip_left(
        std::string_view(text).substr(answer + detail::placeholder.size()));
    const auto added = tokenizer_->model_->added.find(rest, {0, rest.empty() ? 0U : 1U});
    return added ? std::optional(added->id) : std::nullopt;
  }

  /// The tokens that overlap each answer, up to the first that starts past `context`.
  std::vector<Range> answers_in(const detail::Conversation& conversation, std::string_view text,
                                const std::vector<std::int32_t>& ids, std::size_t context) {
    std::vector<std::size_t> starts{0};
    bool spelled = true;  // Whether the tokens spell the text. A normalizer may have changed it.
    for (std::size_t index = 0; spelled && index < ids.size(); ++index) {
      const std::string bytes = decode({&ids[index], 1});
      spelled = text.substr(starts.back()).starts_with(bytes);
      starts.push_back(starts.back() + bytes.size());
    }
    spelled = spelled && starts.back() == text.size();
    // The tokens that lie wholly before a byte, and one more if `rounded_up` and it cuts a token.
    const auto tokens_before = [&](std::size_t byte, bool rounded_up) {
      if (spelled) {
        const auto start = std::upper_bound(starts.begin(), starts.end(), byte) - 1;
        return static_cast<std::size_t>(start - starts.begin()) +
               (rounded_up && *start < byte ? 1 : 0);
      }
      const std::vector<std::int32_t> head = ids_of(text.substr(0, byte));
      const auto [ours, theirs] = std::mismatch(head.begin(), head.end(), ids.begin(), ids.end());
      return static_cast<std::size_t>(ours - head.begin()) +
             (rounded_up && ours != head.end() && theirs != ids.end() ? 1 : 0);
    };
    const auto render = [&](const detail::Conversation& other) {
      return template_->render(other, false, now_);
    };
    std::vector<Range> answers;
    detail::AnswerFinder::for_each(conversation, text, render, [&](Range bytes) {
      answers.push_back({tokens_before(bytes.begin, false), tokens_before(bytes.end, true)});
      return context == 0 || answers.back().begin <= context;
    });
    return answers;
  }

  std::optional<Tokenizer> tokenizer_;
  std::optional<ChatTemplate> template_;
  std::time_t now_;
  std::optional<detail::TextEncoder> encoder_;
  std::vector<std::int32_t> end_tokens_;
};

}  // namespace lockstep
