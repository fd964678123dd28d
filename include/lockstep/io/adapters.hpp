#pragma once

// Adapter folders in PEFT's format: adapter_config.json and adapter_model.safetensors.

#include <filesystem>
#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "lockstep/comm/comm.hpp"
#include "lockstep/dist/options.hpp"
#include "lockstep/io/hugging_face/config_fields.hpp"
#include "lockstep/io/hugging_face/model_files.hpp"
#include "lockstep/io/output.hpp"
#include "lockstep/io/weights.hpp"
#include "lockstep/models/language_model.hpp"
#include "lockstep/optim/plain.hpp"

namespace lockstep {
namespace detail {

inline constexpr std::string_view peft_prefix = "base_model.model.";

inline std::string without_peft_prefix(const std::string& stored) {
  return stored.starts_with(peft_prefix) ? stored.substr(peft_prefix.size()) : stored;
}

/// Adds an adapter to each layer that has one among the `stored` parameter names, and adds the
/// trainable token rows that the config in `folder` lists.
void attach_stored(Module& model, const std::filesystem::path& folder,
                   const std::set<std::string>& stored, const std::string& file);

std::shared_ptr<const SafetensorsReader> open_adapter_weights(const std::filesystem::path& folder);

/// Gives `model` the adapters in `weights`, which the config in `folder` describes.
void load_stored_adapter(const std::filesystem::path& folder,
                         const std::shared_ptr<const SafetensorsReader>& weights, Module& model);

/// Makes later saves record `files` as the base, in place of the name in the loaded config.
void set_base_files(const Module& model, std::shared_ptr<const ModelFiles> files);

/// Copies the tokenizer and generation settings of `source`. PEFT saves no generation_config.json
/// with an adapter, so then the base's is used.
void stage_companions(OutputFolder& out, const std::filesystem::path& source);

/// Stages all of an adapter's files but the weights in `out`, which will become `folder`.
void stage_adapter_config(OutputFolder& out, const std::filesystem::path& folder,
                          const Module& model, const std::filesystem::path& source);

}  // namespace detail

/// Freezes `model`, which has its base weights, and gives it the adapters of a PEFT folder. They
/// can be trained further. Call it before sharding.
void load_adapter(const std::filesystem::path& folder, Module& model);

/// Writes the adapters of any module as a folder that PEFT loads. Under DDP or ZeRO every rank
/// calls it, and rank 0 writes. If `source` names a model's folder, its tokenizer is carried over,
/// and it is recorded as the base unless `AdapterOptions::base` was set.
/// It refuses a model that trains other parameters too, and saves no buffers; use `save_weights`
/// for those.
void save_adapter(const std::filesystem::path& folder, const Module& model,
                  const std::filesystem::path& source = {}, detail::Where where = {});

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/io/adapters.ipp"
#endif
