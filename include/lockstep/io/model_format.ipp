#pragma once

#include <exception>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/io/model_format.hpp"
#include "lockstep/optim/placement.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void save_model_folder(const std::filesystem::path& folder,
                                       const std::vector<Exported>& tensors, const CollectiveIo& io,
                                       const std::function<void(OutputFolder&)>& stage,
                                       const Restore& restore) {
  std::optional<OutputFolder> out;
  std::filesystem::path weights;  // Only rank 0 needs it.
  io.first([&] {
    stage(out.emplace(folder));
    weights = *out / "model.safetensors";
  });
  export_tensors(weights, tensors, io, restore);
  io.first([&] {
    out->commit();
    out.reset();
  });
}

/// The tensors to read from a file, and this rank's elements of them. A span's `file` is its
/// tensor's index, and its offset is as if the tensor were stored in the span's type.
struct WantedTensors {
  std::vector<TensorSpec> tensors;
  std::vector<FileSpan> spans;

  void add_parameter(const std::string& name, const Parameter& parameter) {
    const Piece piece = piece_of(parameter);
    const auto add_run = [&](Range here, Range in_file) {
      spans.push_back({tensors.size(), in_file.begin * size_of(piece.weights.dtype), here.size(),
                       piece.weights + (here.begin - piece.range.begin)});
    };
    if (const std::optional<SliceOf>& slice = state_of(parameter).slice) {
      slice->for_each_run(piece.range, add_run);
      tensors.push_back({name_of_whole(name, *slice), parameter.dtype(), slice->whole});
    } else {
      add_run(piece.range, piece.range);
      tensors.push_back({name, parameter.dtype(), parameter.shape()});
    }
  }

  void add_buffer(const std::string& name, const Tensor& buffer) {
    spans.push_back({tensors.size(), 0, buffer.numel(), address_of(buffer)});
    tensors.push_back({name, buffer.dtype(), buffer.shape()});
  }

  void read(const std::filesystem::path& path, const Rename& rename, const CollectiveIo& io) const {
    std::optional<SafetensorsReader> reader;
    std::vector<StoredPart> parts;
    io.each([&] {
      if (!io.sees_files()) {
        return;
      }
      reader.emplace(path);
      std::map<std::string, std::string> stored;
      for (const auto& entry : reader->tensors()) {
        stored[rename ? rename(entry.first).value_or("") : entry.first] = entry.first;
      }
      const std::map<std::string, StoredPart> stacked = stacked_parts(tensors);
      for (const TensorSpec& tensor : tensors) {
        const bool in_stack = !stored.contains(tensor.name) && stacked.contains(tensor.name);
        StoredPart& part = parts.emplace_back(in_stack ? stacked.at(tensor.name)
                                                       : StoredPart{tensor.name, tensor.shape});
        part.name = stored.contains(part.name) ? stored[part.name] : part.name;
        part.require_in(*reader);
      }
    });
    transfer(io, spans, Direction::from_file, [&](const FileSpan& piece, std::span<std::byte> out) {
      const std::size_t first = piece.offset / size_of(piece.start.dtype);
      parts[piece.file].read(*reader, {first, first + piece.count}, piece.start.dtype, out.data());
    });
  }
};

LOCKSTEP_INLINE void reload_weights(const std::filesystem::path& path, Module& model,
                                    const Module& saved, const Rename& rename) {
  const CollectiveIo io(model, "reloading a model");
  const auto adapters = adapter_setup(model);
  // A failure is thrown afterwards, so that the ranks' copies still agree with their shards.
  std::exception_ptr failure;
  io.set_weights([&] {
    WantedTensors wanted;
    for (const auto& [name, parameter] : saved.named_parameters()) {
      // These cannot have changed, and a checkpoint might not bring them back.
      if (!packing_of(parameter).packed() && !is_frozen_base(adapters.get(), parameter)) {
        wanted.add_parameter(name, parameter);
      }
    }
    for (const auto& [name, buffer] : saved.named_buffers()) {
      wanted.add_buffer(name, buffer);
    }
    try {
      wanted.read(path, rename, io);
    } catch (const Error&) {
      failure = std::current_exception();
    }
  });
  if (failure) {
    std::rethrow_exception(failure);
  }
}

LOCKSTEP_INLINE void WeightsFormat::save(const std::filesystem::path& folder, Module& model,
                                         const std::filesystem::path& /*source*/) {
  save_model_folder(folder, exported_tensors(model), CollectiveIo(model, "saving the best model"),
                    [](OutputFolder& /*out*/) {});
}

LOCKSTEP_INLINE void WeightsFormat::reload(const std::filesystem::path& folder, Module& model) {
  reload_weights(folder, model, model);
}

}  // namespace lockstep::detail
