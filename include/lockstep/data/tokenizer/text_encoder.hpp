#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/core/pool.hpp"
#include "lockstep/data/tokenizer/bpe.hpp"
#include "lockstep/data/tokenizer/model.hpp"

namespace lockstep::detail {

/// Text to ids: find the added tokens, normalize what lies between them, find the added tokens of
/// normalized text, cut the rest into words, and merge each word. One thread calls it, and it
/// shares long text among up to `most_threads` of that thread's pool.
class TextEncoder {
 public:
  explicit TextEncoder(const TokenizerModel& model, std::size_t most_threads = 1)
      : model_(&model), threads_(most_threads) {}

  /// Describes tasks of about `piece_bytes` each, with a cost that makes `parallel_for` use
  /// `most_threads` threads.
  static Work work(std::size_t tasks, std::size_t most_threads);
  static constexpr std::size_t piece_bytes = 8192;

  /// Appends the ids of `text`, which is valid UTF-8, and returns how many bytes that used. If
  /// `more` text will follow, it leaves the end, whose ids may depend on what comes. Otherwise the
  /// document ends.
  std::size_t encode(std::string_view text, bool more, std::vector<std::int32_t>& ids);

 private:
  /// One thread's working memory, including its cache of words.
  struct Merger {
    explicit Merger(const BpeModel& model) : words(model) {}

    WordEncoder words;
    Pattern::Scratch scratch;
  };

  /// Text that followed an added token. Conversations repeat their system message and their roles.
  struct Passage {
    std::string text;
    std::vector<std::int32_t> ids;
  };

  Merger& merger(std::size_t thread);
  /// Where the text goes on from `done`, after any white space that the last token swallows.
  std::size_t after_space(std::string_view text, std::size_t done, std::size_t settled);
  void add_token(std::int32_t id, std::vector<std::int32_t>& ids);
  std::size_t normalize(std::string_view text, bool more, std::vector<std::int32_t>& ids);
  std::size_t encode_normalized(std::string_view text, bool more, std::vector<std::int32_t>& ids);
  void encode_passage(std::string_view text, std::vector<std::int32_t>& ids);
  void encode_words(std::string_view text, std::vector<std::int32_t>& ids);
  void encode_piece(std::string_view text, PiecePlace place, Merger& mine,
                    std::vector<std::int32_t>& ids) const;
  static std::size_t character_start(std::string_view text, std::size_t index);

  /// A place near the end of `text` where it can be cut without changing its ids; or 0.
  std::size_t safe_cut(std::string_view text);

  const TokenizerModel* model_;
  std::vector<std::unique_ptr<Merger>> threads_;
  std::array<Passage, 32> recent_;  // By hash.
  bool stripping_ = false;
  PiecePlace place_ = PiecePlace::document_start;
  std::string normalized_;    // Text that is normalized, and waits for the end of a word.
  std::size_t enough_ = 0;    // The size of `normalized_` at which to retry.
  bool normalizing_ = false;  // Part of the text since the last added token is normalized.
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/tokenizer/text_encoder.ipp"
#endif
