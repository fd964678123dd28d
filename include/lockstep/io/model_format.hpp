#pragma once

// How a model in training is saved as a folder, and loaded back while it is sharded. The format
// goes by the model's type, so that a program with no language model compiles none.

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "lockstep/io/output.hpp"
#include "lockstep/io/weights.hpp"

namespace lockstep {

class LanguageModel;

namespace detail {

/// Has `stage` add to a new `folder` all but the weights, and publishes both together.
inline void save_model_folder(const std::filesystem::path& folder, const Module& model,
                              const CollectiveIo& io,
                              const std::function<void(OutputFolder&)>& stage) {
  std::optional<OutputFolder> out;
  std::filesystem::path weights;  // Only rank 0 needs it.
  io.first([&] {
    stage(out.emplace(folder));
    weights = *out / "model.safetensors";
  });
  export_tensors(weights, exported_tensors(model), io, [] {});
  io.first([&] {
    out->commit();
    out.reset();
  });
}

/// Loads `saved`, which is `model` or its adapters, from a file whose names start with `prefix`,
/// however the model is sharded or split by now. Every rank calls it, and every rank throws if one
/// does. The weights are then undefined, until a checkpoint is loaded.
inline void reload_weights(const std::filesystem::path& path, Module& model, const Module& saved,
                           const std::string& prefix = "") {
  const CollectiveIo io(model, "reloading a model");
  std::optional<SafetensorsReader> reader;
  io.each([&] { reader.emplace(path); });
  const auto adapters = adapter_setup(model);
  const auto read_pieces = [&] {
    for (const auto& [name, parameter] : saved.named_parameters()) {
      const std::optional<SliceOf>& slice = state_of(parameter).slice;
      // These cannot have changed, and a checkpoint might not bring them back.
      if (!packing_of(parameter).packed() && !is_frozen_base(adapters.get(), parameter)) {
        read_piece(*reader, prefix + (slice ? name_of_whole(name, *slice) : name), parameter);
      }
    }
    for (const auto& [name, buffer] : saved.named_buffers()) {
      require_shape(*reader, prefix + name, buffer.shape());
      const Scratch<std::byte> values(buffer.numel() * size_of(buffer.dtype()));
      reader->read(prefix + name, {0, buffer.numel()}, buffer.dtype(), values.span());
      address_of(buffer).write(values.data(), buffer.numel());
    }
  };
  // A failure is thrown afterwards, so that the ranks' copies still agree with their shards.
  std::optional<std::string> cause;
  io.set_weights([&] { cause = io.attempt(read_pieces); });
  if (cause) {
    fail(*cause);
  }
}

/// Every rank must make the same calls.
struct ModelFormat {
  using Path = std::filesystem::path;

  void (*save)(const Path& folder, Module& model, const Path& source);
  void (*reload)(const Path& folder, Module& model);
};

/// The file that `save_weights` writes, as model.safetensors.
struct WeightsFormat {
  static void save(const std::filesystem::path& folder, Module& model,
                   const std::filesystem::path& /*source*/) {
    save_model_folder(folder, model, CollectiveIo(model, "saving the best model"),
                      [](OutputFolder& /*out*/) {});
  }
  static void reload(const std::filesystem::path& folder, Module& model) {
    reload_weights(folder, model, model);
  }
};

struct PretrainedFormat;  // In pretrained.hpp.

template <class Model>
ModelFormat format_of() {
  using Format =
      std::conditional_t<std::is_base_of_v<LanguageModel, Model>, PretrainedFormat, WeightsFormat>;
  static_assert(
      requires { &Format::save; }, "To train a language model, include lockstep/train.hpp");
  return {&Format::save, &Format::reload};
}

}  // namespace detail
}  // namespace lockstep
