#pragma once

#include <cstddef>
#include <string>

#include "lockstep/nn/layers.hpp"

namespace lockstep::detail {

/// One of an expert's three layers. Adapters leave these alone unless a target names them.
struct ExpertMatrix : Linear {
  ExpertMatrix(std::size_t in, std::size_t out, const Init& init, Linear* own_gate = nullptr)
      : Linear(Parameter({out, in}, init), {}, WeightLayout::out_in), gate(own_gate) {}

  /// Set for the up projection. PEFT sees it and the gate as one matrix, so they share an A.
  Linear* gate;
};

inline bool is_in_expert(const Linear& layer) {
  return dynamic_cast<const ExpertMatrix*>(&layer) != nullptr;
}

/// From a name such as mlp.experts.7.up_proj to mlp.experts.
inline std::string list_of_expert(const std::string& layer) {
  return layer.substr(0, layer.rfind('.', layer.rfind('.') - 1));
}

}  // namespace lockstep::detail
