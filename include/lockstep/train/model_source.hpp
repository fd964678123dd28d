#pragma once

// All that is needed to build a model, and to turn text into its tokens. Needs the target
// lockstep::io.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "lockstep/data/corpus.hpp"
#include "lockstep/data/tokenizer.hpp"
#include "lockstep/io/hugging_face/pretrained.hpp"
#include "lockstep/io/hugging_face/pretrained_classifier.hpp"
#include "lockstep/nn/matmul.hpp"
#include "lockstep/nn/quantize.hpp"
#include "lockstep/train/checkpoint_weights.hpp"
#include "lockstep/train/freeze.hpp"

namespace lockstep {

struct ModelOptions {
  DType dtype = DType::float32;
  std::uint64_t seed = 0;             ///< For new weights, and for dropout.
  std::vector<std::string> freeze{};  ///< Patterns for `freeze_matching`.
  bool recompute = false;             ///< Computes each block's activations again in backward.
  bool read_weights = true;           ///< Otherwise they are new, as for a plan or before a resume.
  /// New adapters. A source that has some gives its own instead, and takes only these `tokens`, if
  /// it has none.
  std::optional<AdapterOptions> adapters{};
  /// How the frozen weights are held; see `quantize_frozen`. By default, as in training.
  std::optional<BaseType> base_type{};
  Matmul matmul = Matmul::fp32;  ///< See `set_matmul`.
  /// For a classifier. By default they are the source's own, and any others get a new last layer.
  std::vector<std::string> labels{};
};

/// A model that is not built yet. Thread ranks can share one, and each build its own from it.
struct ModelSource {
  ModelConfig config;
  std::filesystem::path folder{};   ///< Has the tokenizer. Empty for a preset.
  std::filesystem::path weights{};  ///< The folder that has them. If it is empty, they are new.
  std::optional<Tokenizer> tokenizer{};  ///< With none, a token is a byte.
  /// For the library: set if `weights` is a checkpoint, or with an adapter if `adapter_weights` is.
  std::shared_ptr<const detail::CheckpointWeights> checkpoint{};
  bool reads_text = true;  ///< False if the weights were trained with a tokenizer that is missing.
  /// The folder that has adapter_config.json, or empty. With one, `weights` are those of its base.
  std::filesystem::path adapter{};
  std::filesystem::path adapter_weights{};  ///< That folder, or a run's best/ or checkpoint.
  std::string hub_name{};                   ///< Set if the model is from the Hugging Face cache.
  std::string name{};                       ///< As it was asked for, or that of a preset.
  /// The type that rounded the base while the adapter was trained. It is f32 if none did.
  BaseType trained_base_type = BaseType::f32;
  /// For the library: `weights` and `adapter_weights` as `open_model` opened them, so that every
  /// rank reads one version. Where one is null, `build` opens the files itself.
  std::shared_ptr<const detail::ModelFiles> files{};
  std::shared_ptr<const detail::SafetensorsReader> adapter_file{};
  std::vector<std::string> labels{};  ///< By id, if the model is a classifier already.

  /// An encoder can only be a classifier.
  bool is_encoder() const { return std::holds_alternative<BertConfig>(config); }

  std::size_t vocabulary() const { return sizes_of(config).vocabulary; }
  std::size_t positions() const { return sizes_of(config).positions; }

  /// Such as "GPT-2 (layers 4, heads 4, width 128, vocabulary 256, positions 64)".
  std::string description() const;

  /// For `read_tokens`. It points into this object.
  CorpusOptions corpus_options() const;

  /// Throws if the model cannot read text, which the error calls `what`.
  void require_text(const std::string& what) const;

  /// An id that the model lacks is an error, which calls the text `what`.
  Tokens encode(std::string_view text, const std::string& what = "the text") const;

  std::string decode(std::span<const std::int32_t> ids) const;

  /// Seeds this rank, and makes the model. Its weights take no memory until they are used, and a
  /// rank that shards them reads only its own slices.
  std::unique_ptr<LanguageModel> build(const ModelOptions& options = {}) const;

  /// The same for a classifier.
  std::unique_ptr<Classifier> build_classifier(const ModelOptions& options = {}) const;

  /// The ids that a classifier reads of `text`, with its special tokens, and at most `context` or
  /// else `positions()` of them.
  std::vector<std::int32_t> classifier_ids(std::string_view text, std::size_t context = 0) const;

  /// The narrowest type that holds the weights with no loss.
  BaseType exact_base_type() const;

  /// A hash of config.json and of evenly spaced pieces of the weights, which may be many gigabytes.
  /// It is empty if the weights are new.
  std::string fingerprint() const;

 private:
  std::shared_ptr<const detail::ModelFiles> opened() const;
  void add_stored_adapters(Module& model, const std::shared_ptr<const detail::ModelFiles>& base,
                           const std::optional<AdapterOptions>& wanted) const;
  /// Adds any adapters to a model that has its `base`, and freezes and quantizes it.
  void complete(Module& model, const std::shared_ptr<const detail::ModelFiles>& base,
                const ModelOptions& options) const;

  void add_new_adapters(Module& model, const std::shared_ptr<const detail::ModelFiles>& base,
                        const AdapterOptions& options) const;
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/train/model_source.ipp"
#endif
