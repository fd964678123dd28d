#pragma once

// How a model in training is saved as a folder, and loaded back while it is sharded. The format
// goes by the model's type, so that a program with no language model compiles none.

#include <filesystem>
#include <functional>
#include <string>
#include <type_traits>

#include "lockstep/io/output.hpp"
#include "lockstep/io/weights.hpp"

namespace lockstep {

class Classifier;
class LanguageModel;

namespace detail {

/// Has `stage` add to a new `folder` all but the weights, and publishes both together.
void save_model_folder(const std::filesystem::path& folder, const std::vector<Exported>& tensors,
                       const CollectiveIo& io, const std::function<void(OutputFolder&)>& stage,
                       const Restore& restore = {});

/// Loads `saved`, which is `model` or its adapters, from a file whose names `rename` translates,
/// however the model is sharded or split by now. Every rank calls it, and every rank throws if one
/// does. The weights are then undefined, until a checkpoint is loaded.
void reload_weights(const std::filesystem::path& path, Module& model, const Module& saved,
                    const Rename& rename = {});

/// Every rank must make the same calls.
struct ModelFormat {
  using Path = std::filesystem::path;

  void (*save)(const Path& folder, Module& model, const Path& source);
  void (*reload)(const Path& folder, Module& model);
};

/// The file that `save_weights` writes, as model.safetensors.
struct WeightsFormat {
  static void save(const std::filesystem::path& folder, Module& model,
                   const std::filesystem::path& /*source*/);
  static void reload(const std::filesystem::path& folder, Module& model);
};

struct PretrainedFormat;  // In pretrained.hpp.

template <class Model>
ModelFormat format_of() {
  using Format = std::conditional_t<std::is_base_of_v<LanguageModel, Model> ||
                                        std::is_base_of_v<Classifier, Model>,
                                    PretrainedFormat, WeightsFormat>;
  static_assert(
      requires { &Format::save; }, "To train a language model, include lockstep/train.hpp");
  return {&Format::save, &Format::reload};
}

}  // namespace detail
}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/io/model_format.ipp"
#endif
