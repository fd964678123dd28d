#pragma once

// What an adapter's folder records about its base model, and how that model is found again.
// These fields of adapter_config.json identify the base:
//
//   base_model_name_or_path  the hub name, or the path from where the run was started
//   revision                 the hub revision, if it is not main
//   auto_mapping.lockstep
//     base_path              the path from the nearest folder that holds both adapter and base
//     base_hash              an XXH64 of the base's tensors and config. File names, shards and
//                            config fields such as token ids do not count.
//     base_type              f32, or the type that rounded the base in training
//
// Lockstep tries both paths from the working directory, the adapter's folder and each folder above
// it, and tries the name in the Hugging Face cache. It takes the first model with the right hash.
// An adapter with no hash, such as PEFT's own, takes the first model that its name leads to.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/io/hugging_face/model_files.hpp"
#include "lockstep/kernels/args/packed.hpp"

namespace lockstep::detail {

/// f32, unless `name` is that of a narrower type.
BaseType base_type_named(const Json& name);

/// PEFT warns of any field of adapter_config.json that it does not know, but keeps whatever is
/// inside auto_mapping. So `hash`, `type` and `path` are there, under "lockstep".
struct BaseRecord {
  std::string name{};      ///< A hub name, or a path from the directory that the writer ran in.
  std::string revision{};  ///< The Hub revision. Empty means main.
  std::string hash{};      ///< `ModelFiles::hash`, or empty if the writer gave none.
  BaseType type = BaseType::f32;  ///< The type that the base was quantized to in training.
  /// The base's path from the nearest folder that also contains the adapter. It is therefore the
  /// same for a run and for its best/.
  std::string path{};

  static BaseRecord read(const std::filesystem::path& folder);

  /// Names the model in `base`, with no absolute path, for an adapter in `folder`.
  static BaseRecord naming(std::filesystem::path base, const std::filesystem::path& folder);

  void write(Json& json) const;

  /// The folders that may hold the base of the adapter in `folder`, likeliest first. More places
  /// are searched if there is a hash to verify them with.
  std::vector<std::filesystem::path> candidates(const std::filesystem::path& folder) const;

  /// Throws unless `files` are the base of the adapter in `folder`, as far as the record tells.
  void require(const ModelFiles& files, const std::filesystem::path& folder) const;
};

/// The base of the adapter in `folder`, if it can be found.
std::optional<std::filesystem::path> find_base(const std::filesystem::path& folder);

/// Like `find_base`, but throws if there are candidates and none has the recorded hash.
std::optional<std::filesystem::path> find_unchanged_base(const std::filesystem::path& folder);

/// The folder that has a model's config.json and weights. That is `folder` itself, unless it holds
/// only an adapter. A base that differs from the one that the adapter was trained on is an error.
std::filesystem::path base_folder(const std::filesystem::path& folder);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/io/hugging_face/base_record.ipp"
#endif
