#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/labelled_text.hpp"
#include "lockstep/io/hugging_face/base_record.hpp"
#include "lockstep/io/hugging_face/pretrained_classifier.hpp"
#include "lockstep/train/model_source.hpp"

namespace lockstep {

LOCKSTEP_INLINE std::string ModelSource::description() const {
  const ModelSizes sizes = sizes_of(config);
  return detail::concat(sizes.family, " (layers ", sizes.layers, ", heads ", sizes.heads,
                        ", width ", sizes.width, ", vocabulary ", sizes.vocabulary, ", positions ",
                        sizes.positions, ")");
}

LOCKSTEP_INLINE CorpusOptions ModelSource::corpus_options() const {
  return {.tokenizer = tokenizer ? &*tokenizer : nullptr, .vocabulary = vocabulary()};
}

LOCKSTEP_INLINE void ModelSource::require_text(const std::string& what) const {
  if (!reads_text) {
    detail::fail(folder.string(), " has no tokenizer, so its model cannot read ", what,
                 ". Copy the model's tokenizer.json into it, or give token files");
  }
}

LOCKSTEP_INLINE Tokens ModelSource::encode(std::string_view text, const std::string& what) const {
  require_text(what);
  return (tokenizer ? Tokens(tokenizer->encode(text), what) : Tokens::from_bytes(text, what))
      .limited_to(vocabulary());
}

LOCKSTEP_INLINE std::string ModelSource::decode(std::span<const std::int32_t> ids) const {
  if (tokenizer) {
    return tokenizer->decode(ids);
  }
  std::string bytes;
  for (const std::int32_t id : ids) {
    bytes += id < 256 ? std::string(1, static_cast<char>(id)) : detail::concat('<', id, '>');
  }
  return bytes;
}

LOCKSTEP_INLINE std::unique_ptr<LanguageModel> ModelSource::build(
    const ModelOptions& options) const {
  if (is_encoder() || !labels.empty()) {
    detail::fail(name, is_encoder() ? " is an encoder" : " is a classifier",
                 ", so it labels texts, and cannot be used as a language model");
  }
  manual_seed(options.seed);
  const bool reads = options.read_weights && !weights.empty();
  const bool in_checkpoint = checkpoint && adapter.empty();
  const std::shared_ptr<const detail::ModelFiles> base = reads && !in_checkpoint ? opened() : files;
  std::unique_ptr<LanguageModel> model = reads && !in_checkpoint
                                             ? detail::load_base(*base, config, options.dtype)
                                             : make_model(config, options.dtype);
  if (reads && in_checkpoint) {
    checkpoint->load_into(*model, config);
  }
  complete(*model, base, options);
  model->recompute_blocks(options.recompute);
  return model;
}

LOCKSTEP_INLINE std::unique_ptr<Classifier> ModelSource::build_classifier(
    const ModelOptions& options) const {
  const std::vector<std::string>& wanted = options.labels.empty() ? labels : options.labels;
  if (wanted != labels && (!adapter.empty() || checkpoint)) {
    detail::fail(name, adapter.empty() ? " is a run that has not ended" : " is an adapter",
                 ", so it cannot get a head for other labels. Start from its base");
  }
  manual_seed(options.seed);
  std::unique_ptr<Classifier> model = make_classifier(config, wanted, options.dtype);
  std::shared_ptr<const detail::ModelFiles> base = files;
  if (options.read_weights && checkpoint && adapter.empty()) {
    checkpoint->load_into(*model);
  } else if (options.read_weights && !weights.empty()) {
    base = opened();
    detail::load_classifier_base(*base, config, *model);
  }
  complete(*model, base, options);
  model->recompute_blocks(options.recompute);
  return model;
}

LOCKSTEP_INLINE std::vector<std::int32_t> ModelSource::classifier_ids(std::string_view text,
                                                                      std::size_t context) const {
  require_text("the text");
  return detail::classifier_ids(corpus_options().tokenizer, text, is_encoder(),
                                context != 0 ? context : positions())
      .ids;
}

LOCKSTEP_INLINE void ModelSource::complete(Module& model,
                                           const std::shared_ptr<const detail::ModelFiles>& base,
                                           const ModelOptions& options) const {
  if (!adapter.empty()) {
    add_stored_adapters(model, base ? base : opened(), options.adapters);
  } else if (options.adapters) {
    add_new_adapters(model, base, *options.adapters);
  }
  for (const std::string& glob : options.freeze) {
    freeze_matching(model, glob);
  }
  quantize_frozen(model, options.base_type.value_or(trained_base_type));
  set_matmul(model, options.matmul);
}

LOCKSTEP_INLINE BaseType ModelSource::exact_base_type() const {
  if (weights.empty() || (checkpoint && adapter.empty())) {
    return BaseType::f32;
  }
  if (!files && !detail::has_weights(weights)) {  // A plan has only the config's word for it.
    const detail::Json stored = detail::read_json(weights / "config.json");
    const bool bf16 = detail::member(stored, "dtype") == "bfloat16" ||
                      detail::member(stored, "torch_dtype") == "bfloat16";
    return bf16 ? BaseType::bf16 : BaseType::f32;
  }
  const std::shared_ptr<const detail::ModelFiles> base = opened();
  const detail::SafetensorsReader& reader = *base->weights();
  const bool narrow =
      std::all_of(reader.tensors().begin(), reader.tensors().end(), [](const auto& entry) {
        return !entry.second.holds_matrices() || entry.second.dtype == DType::bfloat16;
      });
  return narrow ? BaseType::bf16 : BaseType::f32;
}

LOCKSTEP_INLINE std::string ModelSource::fingerprint() const {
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
        file.read((size - piece.size()) * index / pieces, std::as_writable_bytes(std::span{piece}));
        sum += detail::hash_text(piece);
      }
    }
  }
  return std::to_string(sum);
}

LOCKSTEP_INLINE std::shared_ptr<const detail::ModelFiles> ModelSource::opened() const {
  return files && files->folder() == weights ? files
                                             : std::make_shared<const detail::ModelFiles>(weights);
}

LOCKSTEP_INLINE void ModelSource::add_stored_adapters(
    Module& model, const std::shared_ptr<const detail::ModelFiles>& base,
    const std::optional<AdapterOptions>& wanted) const {
  detail::BaseRecord::read(adapter).require(*base, adapter);
  if (checkpoint) {
    detail::attach_stored(model, adapter, checkpoint->parameter_names(), adapter_weights.string());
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

LOCKSTEP_INLINE void ModelSource::add_new_adapters(
    Module& model, const std::shared_ptr<const detail::ModelFiles>& base,
    const AdapterOptions& options) const {
  if (!weights.empty() && weights != folder) {
    detail::fail("the run in ", folder.string(), " has not ended, so an adapter could not find ",
                 "these weights again. Export them to a folder of their own first");
  }
  add_adapters(model, options);
  detail::adapter_setup(model)->files = base;
}

}  // namespace lockstep
