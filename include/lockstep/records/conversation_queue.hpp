#pragma once

// Queues conversations, to render and tokenize them in parallel.

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/chat/chat_format.hpp"
#include "lockstep/records/dataset_options.hpp"

namespace lockstep::detail {

class ConversationQueue {
 public:
  /// Gets a conversation's example, and its line.
  using Use = std::function<void(Example, std::size_t)>;

  explicit ConversationQueue(const DatasetOptions& options);

  const ChatFormat& format() const { return formats_.front(); }

  void add(const Conversation& conversation, std::size_t line);

  bool full() const { return waiting_.size() >= 2048 || bytes_ >= most_held; }

  /// Passes the queued examples to `use` in order, up to the first error. All come from `file`.
  void drain(const std::string& file, const Use& use);

 private:
  static constexpr std::size_t most_held = std::size_t{1} << 20U;  // Bytes of text, and tokens.

  struct Entry {
    Conversation conversation;
    std::size_t line = 0;
    std::optional<Example> example{};
  };

  /// A template may produce any amount of text, or be slow to fail. So the threads stop after
  /// `most_held` tokens or an error, and `drain` encodes the remaining entries serially.
  void encode_ahead(std::vector<Entry>& entries);

  std::vector<ChatFormat> formats_;  // One for each thread.
  std::vector<Entry> waiting_;
  std::size_t bytes_ = 0;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/records/conversation_queue.ipp"
#endif
