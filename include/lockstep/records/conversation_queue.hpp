#pragma once

// Queues conversations, to render and tokenize them in parallel.

#include <atomic>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/chat/chat_format.hpp"
#include "lockstep/records/dataset_options.hpp"
#include "lockstep/records/record.hpp"

namespace lockstep::detail {

class ConversationQueue {
 public:
  /// Gets a conversation's example, and its line.
  using Use = std::function<void(Example, std::size_t)>;

  explicit ConversationQueue(const DatasetOptions& options) {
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

  const ChatFormat& format() const { return formats_.front(); }

  void add(const Conversation& conversation, std::size_t line) {
    waiting_.push_back({conversation, line});
    bytes_ += conversation.tools.bytes();
    for (const jinja::Value& message : conversation.messages) {
      bytes_ += message.bytes();
    }
  }

  bool full() const { return waiting_.size() >= 512 || bytes_ >= most_held; }

  /// Passes the queued examples to `use` in order, up to the first error. All come from `file`.
  void drain(const std::string& file, const Use& use) {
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

 private:
  static constexpr std::size_t most_held = std::size_t{1} << 19U;  // Bytes of text, and tokens.

  struct Entry {
    Conversation conversation;
    std::size_t line = 0;
    std::optional<Example> example{};
  };

  /// A template may produce any amount of text, or be slow to fail. So the threads stop after
  /// `most_held` tokens or an error, and `drain` encodes the remaining entries serially.
  void encode_ahead(std::vector<Entry>& entries) {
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

  std::vector<ChatFormat> formats_;  // One for each thread.
  std::vector<Entry> waiting_;
  std::size_t bytes_ = 0;
};

}  // namespace lockstep::detail
