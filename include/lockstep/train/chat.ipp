#pragma once

#include <algorithm>

#include "lockstep/core/inline.hpp"
#include "lockstep/train/chat.hpp"

namespace lockstep {

LOCKSTEP_INLINE void Chat::restart(std::vector<Message> opening) {
  history_ = std::move(opening);
  opening_ = history_.size();
}

LOCKSTEP_INLINE Chat::Answer Chat::ask(const std::string& question, SamplingOptions options,
                                       const std::function<void(const std::string&)>& on_text) {
  Answer answer;
  std::vector<Message> messages = history_;
  messages.push_back({"user", question});
  std::vector<std::int32_t> prompt = format_.prompt(messages);
  const std::size_t positions = model_.positions();
  const std::size_t room = positions - std::min(options.tokens, positions / 4);
  if (prompt.size() > room) {
    answer.forgotten = exchanges_to_forget(messages, room);
    messages = without_oldest(std::move(messages), answer.forgotten);
    prompt = format_.prompt(messages);
  }
  if (prompt.size() > positions) {
    detail::fail("the message makes a prompt of ", prompt.size(), " tokens, but the model has ",
                 positions, " positions");
  }
  detail::check_vocabulary(prompt, model_.vocabulary(), "the prompt", 0);

  Utf8Stream characters;
  if (on_text) {
    options.on_token = [&, also = options.on_token](std::int32_t id) {
      if (also) {
        also(id);
      }
      on_text(characters.push(format_.decode({&id, 1})));
    };
  }
  const std::vector<std::int32_t>& ends = format_.end_tokens();
  options.stop_tokens.insert(options.stop_tokens.end(), ends.begin(), ends.end());
  options.seed += asked_++;  // Otherwise every answer would draw the same chances.
  options.cache = &cache_;
  answer.ids = ranks_ ? generate_sharded(model_, *ranks_, prompt, options)
                      : generate(model_, prompt, options);
  if (on_text) {
    on_text(characters.finish());
  }
  answer.text = to_valid_utf8(format_.decode(answer.ids));
  answer.cut = answer.ids.size() == options.tokens;
  messages.push_back({"assistant", answer.text});
  history_ = std::move(messages);
  return answer;
}

LOCKSTEP_INLINE std::vector<Message> Chat::without_oldest(std::vector<Message> messages,
                                                          std::size_t exchanges) const {
  const auto oldest = messages.begin() + static_cast<std::ptrdiff_t>(opening_);
  messages.erase(oldest, oldest + static_cast<std::ptrdiff_t>(2 * exchanges));
  return messages;
}

LOCKSTEP_INLINE std::size_t Chat::exchanges_to_forget(const std::vector<Message>& messages,
                                                      std::size_t room) {
  const auto tokens_without = [&](std::size_t exchanges) {
    return format_.prompt(without_oldest(messages, exchanges)).size();
  };
  const std::size_t all = (messages.size() - opening_) / 2;
  if (all == 0 || tokens_without(all - 1) > room) {
    return all;
  }
  const std::size_t wanted = (tokens_without(all) + room) / 2;
  Range fewest{1, all - 1};
  while (fewest.begin < fewest.end) {
    const std::size_t middle = fewest.begin + fewest.size() / 2;
    fewest = tokens_without(middle) <= wanted ? Range{fewest.begin, middle}
                                              : Range{middle + 1, fewest.end};
  }
  return fewest.end;
}

}  // namespace lockstep
