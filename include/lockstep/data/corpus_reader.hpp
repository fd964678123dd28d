#pragma once

// From documents to one stream of tokens. Needs the target lockstep::io.

#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/core/error.hpp"
#include "lockstep/core/pool.hpp"
#include "lockstep/data/corpus_files.hpp"
#include "lockstep/data/text_reader.hpp"
#include "lockstep/data/token_file.hpp"
#include "lockstep/data/tokenizer.hpp"
#include "lockstep/data/tokenizer/text_encoder.hpp"
#include "lockstep/data/tokens.hpp"

namespace lockstep {

struct CorpusOptions {
  const Tokenizer* tokenizer = nullptr;  ///< With none, a token is a byte.
  std::size_t vocabulary = 0;            ///< The model's: larger ids are refused. 0 is no limit.
  std::string encoding{};                ///< Of text files, as iconv names it. With none, UTF-8.
  bool first_token = true;  ///< Starts each document with the tokenizer's BOS, if it has one.
  std::size_t memory = 0;   ///< The bytes that reading may take. 0 is no limit.
};

namespace detail {

std::size_t id_limit(const CorpusOptions& options);

/// The most bytes in one record. Parsing and tokenizing it take up to about 50 times as much
/// memory.
std::size_t record_limit(const CorpusOptions& options);

/// One thread for each 64 MiB of the memory limit, since each has its own cache of words.
std::size_t tokenizing_threads(const CorpusOptions& options);

void check_data_memory(std::size_t bytes, const CorpusOptions& options, const std::string& name);

/// Tokenizes documents block by block, and streams the ids to a sink.
class CorpusReader {
 public:
  using Sink = std::function<void(std::span<const std::int32_t>)>;

  CorpusReader(const CorpusOptions& options, Sink sink);

  const CorpusOptions& options() const { return options_; }

  /// The tokens that the sink has received, from all files.
  std::size_t total() const { return total_; }

  void start_file(const CorpusFile& file);

  /// Finishes the file. It is an error if the user named it and it gave no token.
  void require_tokens(const CorpusFile& file);

  /// Short documents are queued, and tokenized in parallel when the queue is full or at
  /// `encode_waiting`. The document's offset in the stream is then appended to `starts`, if given.
  void add_document(std::string_view text, std::deque<std::size_t>* starts = nullptr);

  /// Tokenizes all of `reader` as one document. `text` is the part that was already read.
  void read_document(TextReader& reader, std::string text);

  void encode_waiting();

 private:
  struct Waiting {
    std::string text;
    std::deque<std::size_t>* starts = nullptr;
    std::vector<std::int32_t> ids{};
  };

  std::size_t batch_bytes() const;
  std::size_t encode_with(std::size_t thread, std::string_view text, bool more,
                          std::vector<std::int32_t>& ids);

  /// Encodes the next part of a document, and returns the bytes that it used.
  std::size_t encode(std::string_view text, bool more, std::deque<std::size_t>* starts = nullptr);

  /// A text that was saved with its BOS or EOS gets no second one.
  void start_document(std::vector<std::int32_t>& ids, std::deque<std::size_t>* starts) const;

  void hand_on(std::vector<std::int32_t>& ids, bool more, std::deque<std::size_t>* starts);

  Sink sink_;
  CorpusOptions options_;
  std::size_t threads_ = 1;
  std::vector<TextEncoder> encoders_;  // One for each thread. The first also takes long documents.
  std::vector<Waiting> waiting_;
  std::size_t waiting_bytes_ = 0;
  std::optional<std::int32_t> separator_;
  std::optional<std::int32_t> first_token_;
  std::vector<std::int32_t> ids_;
  std::int32_t last_id_ = 0;
  std::string source_;
  std::size_t position_ = 0;  // Tokens so far from `source_`.
  std::size_t total_ = 0;
  bool in_document_ = false;  // The current document has given a token.
};

std::string corpus_name(std::span<const std::filesystem::path> paths);

/// Feeds one file of text or records to the reader.
using ReadFile = std::function<void(CorpusReader&, const CorpusFile&)>;

Tokens collect_tokens(const std::vector<CorpusFile>& files, const std::string& name,
                      const CorpusOptions& options, const ReadFile& read);
std::size_t write_tokens(const std::vector<CorpusFile>& files, const std::string& name,
                         const std::filesystem::path& out, const CorpusOptions& options,
                         const ReadFile& read);

}  // namespace detail
}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/corpus_reader.ipp"
#endif
