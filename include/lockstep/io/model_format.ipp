#pragma once

#include <optional>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/io/model_format.hpp"
#include "lockstep/optim/placement.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void save_model_folder(const std::filesystem::path& folder, const Module& model,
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

LOCKSTEP_INLINE void reload_weights(const std::filesystem::path& path, Module& model,
                                    const Module& saved, const std::string& prefix) {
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

LOCKSTEP_INLINE void WeightsFormat::save(const std::filesystem::path& folder, Module& model,
                                         const std::filesystem::path& /*source*/) {
  save_model_folder(folder, model, CollectiveIo(model, "saving the best model"),
                    [](OutputFolder& /*out*/) {});
}

LOCKSTEP_INLINE void WeightsFormat::reload(const std::filesystem::path& folder, Module& model) {
  reload_weights(folder, model, model);
}

}  // namespace lockstep::detail
