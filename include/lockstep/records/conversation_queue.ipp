#pragma once

#include <atomic>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/records/conversation_queue.hpp"
#include "lockstep/records/record.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE ConversationQueue::ConversationQueue(const DatasetOptions& options) {
  const Tokenizer* tokenizer = options.corpus.tokenizer;
  const std::optional<ChatTemplate> chat_template =
      ChatTemplate::choose(options.model, options.chat_template, options.system);
  const std::size_t threads = tokenizing_threads(options.corpus);
  formats_.reserve(threads);
  while (formats_.size() < threads) {
    formats_.emplace_back(tokenizer == nullptr ? std::nullopt : std::optional(*tokenizer),
                          chat_template, options.date);
  }
}

LOCKSTEP_INLINE void ConversationQueue::add(const Conversation& conversation, std::size_t line) {
  waiting_.push_back({conversation, line});
  bytes_ += conversation.tools.bytes();
  for (const jinja::Value& message : conversation.messages) {
    bytes_ += message.bytes();
  }
}

LOCKSTEP_INLINE void ConversationQueue::drain(const std::string& file, const Use& use) {
  std::vector<Entry> entries = std::exchange(waiting_, {});
  bytes_ = 0;
  encode_ahead(entries);
  for (Entry& entry : entries) {
    at_line(file, entry.line, [&] {
      use(entry.example ? std::move(*entry.example) : formats_.front().encode(entry.conversation),
          entry.line);
    });
  }
}

LOCKSTEP_INLINE void ConversationQueue::encode_ahead(std::vector<Entry>& entries) {
  std::atomic<std::size_t> tokens = 0;
  parallel_for(TextEncoder::work(entries.size(), formats_.size()), [&](PoolTask task) {
    Entry& entry = entries[task.index];
    try {
      if (tokens < most_held) {
        entry.example = formats_[task.thread].encode(entry.conversation);
        tokens += entry.example->ids.size();
      }
    } catch (const Error&) {
      tokens = most_held;
    }
  });
}

}  // namespace lockstep::detail
