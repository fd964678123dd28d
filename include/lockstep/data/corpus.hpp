#pragma once

// From paths to tokens. Needs the target lockstep::io.

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/core/error.hpp"
#include "lockstep/data/corpus_files.hpp"
#include "lockstep/data/json_lines.hpp"
#include "lockstep/data/text_reader.hpp"
#include "lockstep/data/token_file.hpp"
#include "lockstep/data/tokenizer.hpp"
#include "lockstep/data/tokens.hpp"

namespace lockstep {

struct CorpusOptions {
  const Tokenizer* tokenizer = nullptr;  ///< With none, a token is a byte.
  std::size_t vocabulary = 0;            ///< The model's: larger ids are refused. 0 is no limit.
  std::string encoding{};  ///< Of text files, as iconv names it. With none, UTF-8 or UTF-16.
};

namespace detail {

inline std::size_t id_limit(const CorpusOptions& options) {
  return options.vocabulary == 0 ? max_vocabulary : options.vocabulary;
}

/// Tokenizes text files block by block, and hands the ids on as they come.
class CorpusReader {
 public:
  using Sink = std::function<void(std::span<const std::int32_t>)>;

  CorpusReader(const CorpusOptions& options, Sink sink)
      : sink_(std::move(sink)), vocabulary_(id_limit(options)), encoding_(options.encoding) {
    if (options.tokenizer != nullptr) {
      encoder_.emplace(*options.tokenizer->model_);
      separator_ = options.tokenizer->end_of_text();
    }
  }

  void read(const CorpusFile& file) {
    source_ = file.path.string();
    position_ = 0;
    TextReader reader(File(source_, O_RDONLY), encoding_);
    std::string text;
    reader.append_to(text);
    if (is_json_lines(file.path, reader, text)) {
      for_each_line(reader, std::move(text), max_json_bytes,
                    [&](std::string_view line, std::size_t number) {
                      encode(record_text(line, source_ + " line " + std::to_string(number)), false);
                    });
    } else {
      read_document(reader, std::move(text));
    }
    if (file.named && position_ == 0) {
      fail(source_, " is empty: it has 0 tokens");
    }
  }

 private:
  void read_document(TextReader& reader, std::string text) {
    // Text with no place to cut is tried again only once it has doubled, to keep the time linear.
    for (std::size_t enough = 0; reader.append_to(text);) {
      if (text.size() >= enough) {
        text.erase(0, encode(text, true));
        enough = 2 * text.size();
      }
      if (text.size() > 2 * WordEncoder::max_word_bytes) {
        fail(source_, " goes on for more than ", WordEncoder::max_word_bytes,
             " bytes, the limit, without the end of a word");
      }
    }
    encode(text, false);
  }

  /// Encodes the next part of a document, and returns the bytes that it used.
  std::size_t encode(std::string_view text, bool more) {
    ids_.clear();
    std::size_t used = text.size();
    if (encoder_) {
      try {
        used = encoder_->encode(text, more, ids_);
      } catch (const Error& error) {
        fail(source_, ": ", error.what());
      }
    } else {
      const auto* bytes = reinterpret_cast<const std::uint8_t*>(text.data());
      ids_.assign(bytes, bytes + text.size());
    }
    if (!ids_.empty()) {
      if (separator_ && started_ && !in_document_) {
        ids_.insert(ids_.begin(), *separator_);
      }
      check_vocabulary(ids_, vocabulary_, source_, position_);
      sink_(ids_);
      position_ += ids_.size();
      started_ = true;
    }
    in_document_ = more && (in_document_ || !ids_.empty());
    return used;
  }

  Sink sink_;
  std::size_t vocabulary_;
  std::string encoding_;
  std::optional<TextEncoder> encoder_;
  std::optional<std::int32_t> separator_;
  std::vector<std::int32_t> ids_;
  std::string source_;
  std::size_t position_ = 0;  // Tokens so far from `source_`.
  bool started_ = false;      // Some document has given a token.
  bool in_document_ = false;  // The current one has.
};

inline std::string corpus_name(std::span<const std::filesystem::path> paths) {
  return paths.size() == 1
             ? paths[0].string()
             : concat("the data in ", paths[0].string(), " and ", paths.size() - 1, " more");
}

}  // namespace detail

/// The tokens of text files, JSON Lines files, token files and folders of them, in the order given.
/// Each text file and each JSON line is a document, and the tokenizer's end-of-text token goes
/// between documents. Tokens from text are held in memory, and token files are mapped.
inline Tokens read_tokens(const std::vector<std::filesystem::path>& paths,
                          const CorpusOptions& options = {}) {
  const std::vector<detail::CorpusFile> files = detail::list_corpus(paths);
  const std::string name = detail::corpus_name(paths);
  // Packing a block at a time keeps the peak near the size of the result.
  constexpr std::size_t block_tokens = std::size_t{1} << 18U;
  std::vector<detail::TokenBlock> blocks;
  std::vector<std::int32_t> pending;
  std::size_t packed = 0;
  const auto pack = [&] {
    blocks.push_back(detail::TokenBlock::holding(pending, name, packed));
    packed += pending.size();
    pending.clear();
  };
  detail::CorpusReader reader(options, [&](std::span<const std::int32_t> ids) {
    pending.insert(pending.end(), ids.begin(), ids.end());
    if (pending.size() >= block_tokens) {
      pack();
    }
  });
  for (const detail::CorpusFile& file : files) {
    if (file.holds_tokens) {
      pack();
      blocks.push_back(detail::map_token_block(file.path));
    } else {
      reader.read(file);
    }
  }
  pack();
  const Tokens tokens(std::move(blocks), name);
  if (tokens.empty()) {
    detail::fail(name, " is empty: it has 0 tokens");
  }
  return tokens.limited_to(detail::id_limit(options));
}

/// Writes what `read_tokens` would give to an llm.c token file, without holding it in memory.
/// Returns the number of tokens.
inline std::size_t tokenize_to_file(const std::vector<std::filesystem::path>& paths,
                                    const std::filesystem::path& out,
                                    const CorpusOptions& options = {}) {
  const std::vector<detail::CorpusFile> files = detail::list_corpus(paths);
  const auto mapped = [&](const detail::CorpusFile& file) {
    return map_token_file(file.path).limited_to(detail::id_limit(options));
  };
  std::size_t vocabulary = options.tokenizer != nullptr ? options.tokenizer->vocabulary() : 256;
  for (const detail::CorpusFile& file : files) {
    std::error_code ignored;
    if (std::filesystem::equivalent(file.path, out, ignored)) {
      detail::fail("cannot write tokens to ", out.string(), ": it is part of the data");
    }
    if (file.holds_tokens) {
      vocabulary = std::max(vocabulary, detail::largest_id(mapped(file)) + 1);
    }
  }
  detail::TokenFileWriter writer(out, vocabulary);
  const auto append = [&](std::span<const std::int32_t> ids) { writer.append(ids); };
  detail::CorpusReader reader(options, append);
  for (const detail::CorpusFile& file : files) {
    if (file.holds_tokens) {
      detail::for_each_piece(mapped(file), append);
    } else {
      reader.read(file);
    }
  }
  if (writer.count() == 0) {
    detail::fail(detail::corpus_name(paths), " is empty: it has 0 tokens");
  }
  writer.commit();
  return writer.count();
}

}  // namespace lockstep
