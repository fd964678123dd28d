#pragma once

// Reads a Hugging Face folder's tokenizer. Every setting that would change the ids is either
// honoured or refused by name.

#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

#include "lockstep/data/json.hpp"
#include "lockstep/data/tokenizer/model.hpp"

namespace lockstep::detail {

class TokenizerLoader : public VocabularyBuilder {
 public:
  static TokenizerModel load(const std::filesystem::path& folder,
                             const std::filesystem::path& base = {});

  const TokenizerModel& model() const { return model_; }

  explicit TokenizerLoader(const std::filesystem::path& folder, std::filesystem::path base = {});

 private:
  /// Some vocabularies are padded with a few tokens that no merge makes.
  static constexpr std::size_t max_unreachable_tokens = 256;

  /// The tokenizer class that transformers would use, such as "Llama", or empty for the generic
  /// one.
  static std::string class_of(const Json& config, const Json& model_config);

  Json read(const char* name);
  Json read_if_present(const char* name);
  void read_tokenizer_json(const Json& config, const std::string& kind);

  /// In transformers, GPT-2's class takes `add_prefix_space` from tokenizer_config.json alone.
  void read_byte_level_steps(const Json& json, const Json& config, const std::string& kind);

  /// In transformers, Llama's class replaces the file's steps with a Metaspace of its own.
  void read_metaspace_steps(const Json& json, const Json& config, const std::string& kind);

  void read_bpe(const Json& json, const Json& config, const std::string& kind);

  static bool is_word_piece(const Json& model);

  /// In transformers, tokenizer_config.json overrides the normalizer of BERT's classes.
  void read_word_piece(const Json& json, const Json& config, const std::string& kind);

  void read_vocab_txt(const Json& config, const std::string& kind);

  /// BERT's special tokens need not be named. [CLS] starts a text, and [SEP] ends it.
  void name_bert_tokens();

  void refuse_other_decoders(const Json& json, std::initializer_list<const char*> known) const;
  void refuse_if_on(const Json& bpe, std::initializer_list<const char*> keys) const;
  void read_first_token(const Json& post_processor);
  bool is_token(const Json& id) const;
  void read_vocab_and_merges(const Json& config);
  const Json& list_of(const Json& object, const char* key) const;
  void name_special_tokens(const Json& settings, bool overrides);
  void find_end_tokens(const Json& model_config);

  /// An id outside the vocabulary is ignored: it is usually a default left from another model.
  void add_end_tokens(const Json& settings, const char* file);

  /// The model's own settings come from the base if the folder lacks them.
  std::filesystem::path path_of(std::string_view name) const;

  std::filesystem::path folder_;
  std::filesystem::path base_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/tokenizer/files.ipp"
#include "lockstep/data/tokenizer/word_piece_files.ipp"
#endif
