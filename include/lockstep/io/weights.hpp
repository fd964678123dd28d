#pragma once

// Any module's parameters and buffers, to and from safetensors, under their dotted names.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/io/stacked_experts.hpp"
#include "lockstep/io/transfer.hpp"
#include "lockstep/nn/adapters.hpp"
#include "lockstep/nn/split_layers.hpp"

namespace lockstep {
namespace detail {

/// The model's name for a stored tensor, or nothing for one that is to be skipped.
using Rename = std::function<std::optional<std::string>(const std::string&)>;

/// Wider types first, so that every tensor is aligned.
void sort_for_alignment(std::vector<Exported>& tensors);

std::vector<Exported> exported_tensors(const Module& model);

/// Tensors that only the writer knows of, and that go before and after the model's.
struct CarriedTensors {
  std::vector<Exported> before;
  std::vector<Exported> after;
};

/// Runs on the writer alone, and may rename the model's tensors.
using Restore = std::function<CarriedTensors(std::vector<TensorSpec>&)>;

/// Streams the tensors to rank 0, a window at a time, which then publishes the file.
void export_tensors(const std::filesystem::path& file, const std::vector<Exported>& tensors,
                    const CollectiveIo& io, const Restore& restore = {});

/// Matches a module's tensors with a file's. The module is unchanged unless all of them match.
class WeightImport {
 public:
  WeightImport(std::shared_ptr<const SafetensorsReader> reader, const Rename& rename);
  void load_into(Module& model);

 private:
  /// Collects each parameter's names. A tied parameter has several.
  static void collect_names(const Module& module, const std::string& prefix,
                            std::map<const ParameterState*, std::vector<std::string>>& names);

  /// Where the file has `tensor`, which the model calls `names`. There is at least one place.
  std::vector<StoredPart> claim(const Tensor& tensor, const std::vector<std::string>& names);

  /// A number that is the same on two ranks only if they read this tensor from the very same file.
  std::uint64_t origin_of(const StoredPart& stored) const;

  Loader loader(std::vector<StoredPart> copies) const;

  std::shared_ptr<const SafetensorsReader> reader_;
  std::map<std::string, std::string> unclaimed_;  // From the model's name to the file's.
  std::map<std::string, StoredPart> stacked_;     // For the experts, by the model's name.
};

}  // namespace detail

/// Writes the parameters, at full precision, and the buffers as one safetensors file, which appears
/// whole or not at all. If the model is sharded, every rank calls it, and rank 0 writes.
void save_weights(const std::filesystem::path& file, const Module& model, detail::Where where = {});

/// Gives `model` the tensors of a safetensors file, or of a folder with a sharded one. Call it
/// before sharding the model: a parameter is read when it is first needed, and a
/// rank that shards it reads only its own slice.
void load_weights(const std::filesystem::path& path, Module& model);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/io/weights.ipp"
#endif
