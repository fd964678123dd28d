#pragma once

// All that is needed to build a model, and to turn text into its tokens. Needs the target
// lockstep::io.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/data/corpus.hpp"
#include "lockstep/data/tokenizer.hpp"
#include "lockstep/io/hugging_face/pretrained.hpp"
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

  std::size_t vocabulary() const { return sizes_of(config).vocabulary; }
  std::size_t positions() const { return sizes_of(config).positions; }

  /// Such as "GPT-2 (layers 4, heads 4, width 128, vocabulary 256, positions 64)".
  std::string description() const {
    const ModelSizes sizes = sizes_of(config);
    return detail::concat(sizes.family, " (layers ", sizes.layers, ", heads ", sizes.heads,
                          ", width ", sizes.width, ", vocabulary ", sizes.vocabulary,
                          ", positions ", sizes.positions, ")");
  }

  /// For `read_tokens`. It points into this object.
  CorpusOptions corpus_options() const {
    return {.tokenizer = tokenizer ? &*tokenizer : nullptr, .vocabulary = vocabulary()};
  }

  /// Throws if the model cannot read text, which the error calls `what`.
  void require_text(const std::string& what) const {
    if (!reads_text) {
      detail::fail(folder.string(), " has no tokenizer, so its model cannot read ", what,
                   ". Copy the model's tokenizer.json into it, or give token files");
    }
  }

  /// An id that the model lacks is an error, which calls the text `what`.
  Tokens encode(std::string_view text, const std::string& what = "the text") const {
    require_text(what);
    return (tokenizer ? Tokens(tokenizer->encode(text), what) : Tokens::from_bytes(text, what))
        .limited_to(vocabulary());
  }

  std::string decode(std::span<const std::int32_t> ids) const {
    if (tokenizer) {
      return tokenizer->decode(ids);
    }
    std::string bytes;
    for (const std::int32_t id : ids) {
      bytes += id < 256 ? std::string(1, static_cast<char>(id)) : detail::concat('<', id, '>');
    }
    return bytes;
  }

  /// Seeds this rank, and makes the model. Its weights take no memory until they are used, and a
  /// rank that shards them reads only its own slices.
  std::unique_ptr<LanguageModel> build(const ModelOptions& options = {}) const {
    manual_seed(options.seed);
    const bool reads = options.read_weights && !weights.empty();
    const bool in_checkpoint = checkpoint && adapter.empty();
    const std::shared_ptr<const detail::ModelFiles> base =
        reads && !in_checkpoint ? opened() : files;
    std::unique_ptr<LanguageModel> model = reads && !in_checkpoint
                                               ? detail::load_base(*base, config, options.dtype)
                                               : make_model(config, options.dtype);
    if (reads && in_checkpoint) {
      checkpoint->load_into(*model, config);
    }
    if (!adapter.empty()) {
      add_stored_adapters(*model, base ? base : opened(), options.adapters);
    } else if (options.adapters) {
      add_new_adapters(*model, base, *options.adapters);
    }
    for (const std::string& glob : options.freeze) {
      freeze_matching(*model, glob);
    }
    quantize_frozen(*model, options.base_type.value_or(trained_base_type));
    model->recompute_blocks(options.recompute);
    return model;
  }

  /// The narrowest type that holds the weights with no loss.
  BaseType exact_base_type() const {
    if (weights.empty() || (checkpoint && adapter.empty())) {
      return BaseType::f32;
    }
    const std::shared_ptr<const detail::ModelFiles> base = opened();
    const detail::SafetensorsReader& reader = *base->weights();
    const bool narrow =
        std::all_of(reader.tensors().begin(), reader.tensors().end(), [](const auto& entry) {
          return entry.second.shape.size() != 2 || entry.second.dtype == DType::bfloat16;
        });
    return narrow ? BaseType::bf16 : BaseType::f32;
  }

  /// A hash of config.json and of evenly spaced pieces of the weights, which may be many gigabytes.
  /// It is empty if the weights are new.
  std::string fingerprint() const {
    if (weights.empty()) {
      return "";
    }
    if (checkpoint && adapter.empty()) {
      return std::to_string(detail::hash_text(checkpoint->checksums()));
    }
    constexpr std::size_t pieces = 256;
    std::uint64_t sum =
        detail::hash_text(detail::read_json(detail::base_folder(folder) / "config.json").dump());
    for (const auto& entry : std::filesystem::directory_iterator(weights)) {
      if (entry.path().extension() == ".safetensors" &&
          !entry.path().stem().string().starts_with('.')) {
        const detail::File file = detail::open_regular(entry.path());
        const std::size_t size = file.size();
        std::string piece(std::min<std::size_t>(size, 1024), '\0');
        for (std::size_t index = 1; index <= pieces; ++index) {
          file.read((size - piece.size()) * index / pieces,
                    std::as_writable_bytes(std::span{piece}));
          sum += detail::hash_text(piece);
        }
      }
    }
    return std::to_string(sum);
  }

 private:
  std::shared_ptr<const detail::ModelFiles> opened() const {
    return files && files->folder() == weights
               ? files
               : std::make_shared<const detail::ModelFiles>(weights);
  }

  void add_stored_adapters(LanguageModel& model,
                           const std::shared_ptr<const detail::ModelFiles>& base,
                           const std::optional<AdapterOptions>& wanted) const {
    detail::BaseRecord::read(adapter).require(*base, adapter);
    if (checkpoint) {
      detail::attach_stored(model, adapter, checkpoint->parameter_names(),
                            adapter_weights.string());
      checkpoint->load_into(detail::AdapterParameters(model));
    } else {
      detail::load_stored_adapter(
          adapter, adapter_file ? adapter_file : detail::open_adapter_weights(adapter_weights),
          model);
    }
    detail::set_base_files(model, base);
    if (wanted && detail::adapter_setup(model)->rows.empty()) {
      detail::add_token_rows(model, {wanted->tokens, wanted->tokens});
    }
  }

  void add_new_adapters(LanguageModel& model, const std::shared_ptr<const detail::ModelFiles>& base,
                        const AdapterOptions& options) const {
    if (!weights.empty() && weights != folder) {
      detail::fail("the run in ", folder.string(), " has not ended, so an adapter could not find ",
                   "these weights again. Export them to a folder of their own first");
    }
    add_adapters(model, options);
    detail::adapter_setup(model)->files = base;
  }
};

}  // namespace lockstep
