#pragma once

// Each expert has tensors of its own, but transformers and PEFT stack those of a layer, with the
// gate above the up projection. For E experts, and adapters of rank r:
//
//   experts.gate_up_proj               [E, 2 * inner, width]
//   experts.down_proj                  [E, width, inner]
//   experts.base_layer.lora_A.weight   [E * r, width]        of gate_up_proj
//   experts.base_layer.lora_B.weight   [2 * inner, r * E]
//   experts.lora_A.weight              [E * r, inner]        of down_proj
//   experts.lora_B.weight              [width, r * E]

#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "lockstep/io/safetensors/reader.hpp"
#include "lockstep/io/safetensors/writer.hpp"

namespace lockstep::detail {

/// A parameter or a buffer to be written to a file.
struct Exported {
  TensorSpec spec;
  /// A collective, if the tensor is sharded. Only rank 0 is sure to get the elements.
  std::function<void(Range, std::byte*)> fill;
};

std::vector<TensorSpec> specs_of(const std::vector<Exported>& tensors);

/// Where a model's tensor is in a file's: element i is at `begin + i * stride`.
struct StoredPart {
  std::string name;
  std::vector<std::size_t> shape;
  std::size_t begin = 0;
  std::size_t stride = 1;

  /// Throws unless the file has a tensor of this name and shape.
  void require_in(const SafetensorsReader& reader) const;
  void read(const SafetensorsReader& reader, Range elements, DType dtype, std::byte* out) const;
};

/// The place in its stack of each of `tensors` that is named as an expert's, by its name.
std::map<std::string, StoredPart> stacked_parts(const std::vector<TensorSpec>& tensors);

/// Replaces the experts' tensors with their stacks.
std::vector<Exported> stack_experts(const std::vector<Exported>& tensors);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/io/stacked_experts.ipp"
#endif
