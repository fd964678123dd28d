#pragma once

// Talking to a model. Needs the target lockstep::io.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/chat/chat_format.hpp"
#include "lockstep/train/inference.hpp"

namespace lockstep {

/// A conversation with a model, whose weights must not change meanwhile.
class Chat {
 public:
  struct Answer {
    std::string text = {};               ///< Valid UTF-8.
    std::vector<std::int32_t> ids = {};  ///< Without the token that ended it.
    bool cut = false;                    ///< It reached `SamplingOptions::tokens` instead.
    std::size_t forgotten = 0;  ///< Old exchanges that were dropped, to fit the model's positions.
  };

  /// A sharded model needs its `ranks`, and every rank makes the same calls.
  Chat(LanguageModel& model, ChatFormat format, std::optional<Ranks> ranks = std::nullopt)
      : model_(model), format_(std::move(format)), ranks_(std::move(ranks)) {}

  const std::vector<Message>& history() const { return history_; }

  /// Starts again, from these messages, such as a system message. They are never dropped.
  void restart(std::vector<Message> opening = {});

  /// Adds `question` and the model's answer to the history, unless it throws. `on_text` gets the
  /// answer as it is drawn, in whole characters.
  Answer ask(const std::string& question, SamplingOptions options = {},
             const std::function<void(const std::string&)>& on_text = {});

 private:
  std::vector<Message> without_oldest(std::vector<Message> messages, std::size_t exchanges) const;

  /// Dropping an exchange invalidates the KV cache. To make that rare, this frees half of the room
  /// for history at once, but keeps the latest exchange if it fits.
  std::size_t exchanges_to_forget(const std::vector<Message>& messages, std::size_t room);

  LanguageModel& model_;
  ChatFormat format_;
  std::optional<Ranks> ranks_;
  std::vector<Message> history_;
  std::size_t opening_ = 0;
  std::uint64_t asked_ = 0;
  PromptCache cache_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/train/chat.ipp"
#endif
