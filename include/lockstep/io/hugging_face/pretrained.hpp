#pragma once

// Hugging Face folders: config.json, model.safetensors and the tokenizer's files.

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/io/adapters.hpp"
#include "lockstep/io/hugging_face/model_config.hpp"
#include "lockstep/io/hugging_face/published_form.hpp"
#include "lockstep/io/output.hpp"
#include "lockstep/io/weights.hpp"
#include "lockstep/nn/quantize.hpp"

namespace lockstep {
namespace detail {

/// Adds to `out` all of a model's folder but the weights. With `labels`, it is a classifier's.
void stage_config(OutputFolder& out, const ModelConfig& config, DType dtype,
                  const std::filesystem::path& source, const std::vector<std::string>& labels = {});

ModelConfig config_of(const LanguageModel& model);

/// Writes a whole model's folder. Every rank calls it.
void save_published(const std::filesystem::path& folder, const Module& model,
                    const ModelConfig& config, const std::filesystem::path& source,
                    const std::vector<std::string>& labels = {});

}  // namespace detail

/// A model with initial weights, which take no memory until they are used.
std::unique_ptr<LanguageModel> make_model(const ModelConfig& config, DType dtype = DType::float32);

namespace detail {

/// Takes no notice of an adapter beside the weights.
std::unique_ptr<LanguageModel> load_base(const ModelFiles& files, const ModelConfig& config,
                                         DType dtype);

}  // namespace detail

/// The model `config`, with the weights of `folder`, read as `load_weights` reads them. It is in
/// training mode. If the folder has an adapter, the result is its frozen base with the adapter.
/// The base is then held in the type that it had in training, which needs a `dtype` of float32.
///
/// Names may have or lack the prefix `transformer.` or `model.`. A tensor that has no place in the
/// model is an error, except for the attention masks and rotary frequencies that old files hold. A
/// tied parameter is saved once, and loads under any of its names. As in transformers, a tied head
/// that is stored with other values than the embedding is untied.
std::unique_ptr<LanguageModel> load_pretrained(const std::filesystem::path& folder,
                                               const ModelConfig& config,
                                               DType dtype = DType::float32);

std::unique_ptr<LanguageModel> load_pretrained(const std::filesystem::path& folder,
                                               DType dtype = DType::float32);

/// All of `save_pretrained` but the weights. One thread calls it.
void save_config(const std::filesystem::path& folder, const ModelConfig& config, DType dtype,
                 const std::filesystem::path& source = {});

/// Writes a model of any family as a folder that transformers loads. Under DDP or ZeRO every rank
/// calls it, and rank 0 writes. If `source` names the folder that the model came from, its
/// tokenizer and the rest of its config.json are carried over. It may be `folder` itself. An
/// earlier model's files are removed if Lockstep wrote them, and otherwise moved to
/// `folder/set-aside-N`. Of a model with adapters it writes only those, as `save_adapter` does.
void save_pretrained(const std::filesystem::path& folder, const LanguageModel& model,
                     const std::filesystem::path& source = {}, detail::Where where = {});

namespace detail {

/// The `ModelFormat` of a `LanguageModel` or a `Classifier`: the folder that `save_pretrained`
/// writes.
struct PretrainedFormat {
  static void save(const std::filesystem::path& folder, Module& model,
                   const std::filesystem::path& source);
  static void reload(const std::filesystem::path& folder, Module& model);
};

}  // namespace detail
}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/io/hugging_face/pretrained.ipp"
#endif
