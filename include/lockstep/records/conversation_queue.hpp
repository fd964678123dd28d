#pragma once

// Conversations wait here until there are enough to share among the threads.

#include <algorithm>
#include <atomic>
#include <cstddef>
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
  struct Entry {
    Conversation conversation;
    std::size_t line = 0;
    Example example{};
  };

  explicit ConversationQueue(const DatasetOptions& options) : context_(options.context) {
    const Tokenizer* tokenizer = options.corpus.tokenizer;
    const std::optional<ChatTemplate> chat_template =
        options.model.empty() ? std::nullopt : ChatTemplate::find(options.model);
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

  /// It does not depend on the threads, so neither does the order of notes and errors. A template
  /// may add any amount of text, so the examples so far tell how many fit.
  bool full() const {
    constexpr std::size_t most = std::size_t{1} << 19U;  // Bytes in, and tokens out.
    return waiting_.size() >= 512 || bytes_ >= most || longest_ == 0 ||
           waiting_.size() * longest_ >= most;
  }

  /// Empties the queue, and gives each entry its example. They all come from `file`.
  std::vector<Entry> encode(const std::string& file) {
    std::vector<Entry> entries = std::exchange(waiting_, {});
    bytes_ = 0;
    std::atomic<std::size_t> failed = entries.size();
    parallel_for(TextEncoder::work(entries.size(), formats_.size()), [&](Task task) {
      if (task.index >
          failed) {  // A template may be slow to fail, and only the first error counts.
        return;
      }
      Entry& entry = entries[task.index];
      try {
        at_line(file, entry.line, [&] {
          entry.example = formats_[task.thread].encode(entry.conversation, context_);
        });
      } catch (const Error&) {
        failed = task.index;
        throw;
      }
    });
    for (const Entry& entry : entries) {
      longest_ = std::max(longest_, entry.example.ids.size());
    }
    return entries;
  }

 private:
  std::size_t context_;
  std::vector<ChatFormat> formats_;  // One for each thread.
  std::vector<Entry> waiting_;
  std::size_t bytes_ = 0;
  std::size_t longest_ = 0;  // The most tokens in an example.
};

}  // namespace lockstep::detail
