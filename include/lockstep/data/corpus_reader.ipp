#pragma once

#include <algorithm>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/corpus_reader.hpp"
#include "lockstep/data/json.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::size_t id_limit(const CorpusOptions& options) {
  return options.vocabulary == 0 ? max_vocabulary : options.vocabulary;
}

LOCKSTEP_INLINE std::size_t record_limit(const CorpusOptions& options) {
  return options.memory == 0 ? max_json_bytes : std::min(options.memory / 64, max_json_bytes);
}

LOCKSTEP_INLINE std::size_t tokenizing_threads(const CorpusOptions& options) {
  const std::size_t affordable = options.memory == 0 ? num_threads() : options.memory >> 26U;
  return std::clamp<std::size_t>(affordable, 1, num_threads());
}

LOCKSTEP_INLINE void check_data_memory(std::size_t bytes, const CorpusOptions& options,
                                       const std::string& name) {
  if (options.memory != 0 && bytes > options.memory) {
    fail(
        "the tokens of ", name, " need more than the ", options.memory,
        " bytes of memory that are ",
        "left for them. Allow more with --memory, or give less data. Documents can also go into a ",
        "token file, which takes no memory");
  }
}

LOCKSTEP_INLINE CorpusReader::CorpusReader(const CorpusOptions& options, Sink sink)
    : sink_(std::move(sink)), options_(options) {
  if (options.tokenizer != nullptr) {
    threads_ = tokenizing_threads(options);
    encoders_.reserve(threads_);
    for (std::size_t thread = 0; thread < threads_; ++thread) {
      encoders_.emplace_back(*options.tokenizer->model_, thread == 0 ? threads_ : 1);
    }
    separator_ = options.tokenizer->end_of_text();
    first_token_ = options.first_token ? options.tokenizer->first_token() : std::nullopt;
  }
}

LOCKSTEP_INLINE void CorpusReader::start_file(const CorpusFile& file) {
  encode_waiting();
  source_ = file.path.string();
  position_ = 0;
}

LOCKSTEP_INLINE void CorpusReader::require_tokens(const CorpusFile& file) {
  encode_waiting();
  if (file.named && position_ == 0) {
    fail(source_, " is empty: it has 0 tokens");
  }
}

LOCKSTEP_INLINE void CorpusReader::add_document(std::string_view text,
                                                std::deque<std::size_t>* starts) {
  if (text.size() >= batch_bytes()) {
    encode(text, false, starts);
    return;
  }
  waiting_.push_back({std::string(text), starts});
  waiting_bytes_ += text.size() + sizeof(Waiting);
  if (waiting_bytes_ >= batch_bytes()) {
    encode_waiting();
  }
}

LOCKSTEP_INLINE void CorpusReader::read_document(TextReader& reader, std::string text) {
  const std::size_t longest = options_.memory == 0
                                  ? WordEncoder::max_word_bytes
                                  : std::clamp(record_limit(options_) / 2, TextReader::block_bytes,
                                               WordEncoder::max_word_bytes);
  // If no word has ended, retry only once the text has doubled, to keep the time linear.
  for (std::size_t enough = 0; reader.append_to(text);) {
    if (text.size() >= std::max(enough, std::min(batch_bytes(), longest))) {
      text.erase(0, encode(text, true));
      enough = 2 * text.size();
    }
    if (text.size() > 2 * longest) {
      fail(source_, " goes on for more than ", longest,
           " bytes, the limit, without the end of a word");
    }
  }
  encode(text, false);
}

LOCKSTEP_INLINE void CorpusReader::encode_waiting() {
  std::vector<Waiting> documents = std::exchange(waiting_, {});
  waiting_bytes_ = 0;
  parallel_for(TextEncoder::work(documents.size(), threads_), [&](PoolTask task) {
    encode_with(task.thread, documents[task.index].text, false, documents[task.index].ids);
  });
  for (Waiting& document : documents) {
    hand_on(document.ids, false, document.starts);
  }
}

LOCKSTEP_INLINE std::size_t CorpusReader::batch_bytes() const {
  return threads_ == 1 ? 0 : threads_ * 16 * TextEncoder::piece_bytes;
}

LOCKSTEP_INLINE std::size_t CorpusReader::encode_with(std::size_t thread, std::string_view text,
                                                      bool more, std::vector<std::int32_t>& ids) {
  try {
    return encoders_[thread].encode(text, more, ids);
  } catch (const Error& error) {
    fail(source_, ": ", error.what());
  }
}

LOCKSTEP_INLINE std::size_t CorpusReader::encode(std::string_view text, bool more,
                                                 std::deque<std::size_t>* starts) {
  encode_waiting();
  ids_.clear();
  std::size_t used = text.size();
  if (!encoders_.empty()) {
    used = encode_with(0, text, more, ids_);
  } else {
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(text.data());
    ids_.assign(bytes, bytes + text.size());
  }
  hand_on(ids_, more, starts);
  return used;
}

LOCKSTEP_INLINE void CorpusReader::start_document(std::vector<std::int32_t>& ids,
                                                  std::deque<std::size_t>* starts) const {
  const bool separates = separator_ && total_ > 0 && last_id_ != separator_ && ids[0] != separator_;
  if (first_token_ && ids[0] != first_token_) {
    ids.insert(ids.begin(), *first_token_);
  }
  if (separates) {
    ids.insert(ids.begin(), *separator_);
  }
  if (starts != nullptr) {
    starts->push_back(total_ + (separates ? 1 : 0));
  }
}

LOCKSTEP_INLINE void CorpusReader::hand_on(std::vector<std::int32_t>& ids, bool more,
                                           std::deque<std::size_t>* starts) {
  if (!ids.empty()) {
    if (!in_document_) {
      start_document(ids, starts);
    }
    last_id_ = ids.back();
    check_vocabulary(ids, id_limit(options_), source_, position_);
    sink_(ids);
    position_ += ids.size();
    total_ += ids.size();
  }
  in_document_ = more && (in_document_ || !ids.empty());
}

LOCKSTEP_INLINE std::string corpus_name(std::span<const std::filesystem::path> paths) {
  return paths.size() == 1
             ? paths[0].string()
             : concat("the data in ", paths[0].string(), " and ", paths.size() - 1, " more");
}

LOCKSTEP_INLINE Tokens collect_tokens(const std::vector<CorpusFile>& files, const std::string& name,
                                      const CorpusOptions& options, const ReadFile& read) {
  TokenCollector tokens(name);
  CorpusReader reader(options, [&](std::span<const std::int32_t> ids) {
    tokens.append(ids);
    check_data_memory(tokens.resident_bytes(), options, name);
  });
  for (const CorpusFile& file : files) {
    if (file.holds_tokens) {
      tokens.append(map_token_block(file.path));
    } else {
      read(reader, file);
    }
  }
  return std::move(tokens).finish().limited_to(id_limit(options));
}

LOCKSTEP_INLINE std::size_t write_tokens(const std::vector<CorpusFile>& files,
                                         const std::string& name, const std::filesystem::path& out,
                                         const CorpusOptions& options, const ReadFile& read) {
  const auto mapped = [&](const CorpusFile& file) {
    return map_token_file(file.path).limited_to(id_limit(options));
  };
  std::size_t vocabulary = options.tokenizer != nullptr ? options.tokenizer->vocabulary() : 256;
  for (const CorpusFile& file : files) {
    std::error_code ignored;
    if (std::filesystem::equivalent(file.path, out, ignored)) {
      fail("cannot write tokens to ", out.string(), ": it is part of the data");
    }
    if (file.holds_tokens) {
      vocabulary = std::max(vocabulary, largest_id(mapped(file)) + 1);
    }
  }
  TokenFileWriter writer(out, vocabulary);
  const auto append = [&](std::span<const std::int32_t> ids) { writer.append(ids); };
  CorpusReader reader(options, append);
  for (const CorpusFile& file : files) {
    if (file.holds_tokens) {
      for_each_piece(mapped(file), append);
    } else {
      read(reader, file);
    }
  }
  if (writer.count() == 0) {
    fail(name, " is empty: it has 0 tokens");
  }
  writer.commit();
  return writer.count();
}

}  // namespace lockstep::detail
