#pragma once

#include <algorithm>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/kernels/packed.hpp"
#include "lockstep/nn/glob.hpp"
#include "lockstep/nn/quantize.hpp"
#include "lockstep/nn/task_head.hpp"

namespace lockstep {

namespace detail {

inline void quantize_weight(const Parameter& weight, BaseType type) {
  if (!weight.defined() || !weight.frozen() || weight.shape().size() != 2 || weight.numel() == 0 ||
      packing_of(weight).type == type) {
    return;
  }
  if (packing_of(weight).packed()) {
    fail("parameter ", weight.name(), " is held as ", name_of(packing_of(weight).type),
         " already. To hold it as ", name_of(type), ", build the model again");
  }
  if (weight.dtype() != DType::float32) {
    fail("frozen weights in ", name_of(type), " need a float32 model, but ", weight.name(), " is ",
         weight.dtype());
  }
  if (!state_of(weight).owner.expired() || state_of(weight).source.gives_words) {
    fail("cannot quantize parameter ", weight.name(), " now. Do it before sharding the model");
  }
  Values& values = Access::values(weight);
  const bool in_memory = values.storage != nullptr;
  if (in_memory) {
    const Tensor old = Access::over(values.storage, values.offset, weight.shape(), weight.dtype());
    load_lazily(weight, [old](Range range, DType dtype, void* out) {
      convert(read<float>(old) + range.begin, DType::float32, out, dtype, range.size());
    });
  }
  static constexpr PackedOps ops{pack_rows, unpack_row, packed_gemm};
  values.packing = {type, weight.size(0), weight.size(1), &ops};
  if (in_memory) {
    values.data();  // Packs it now, which frees the floats.
  }
}

}  // namespace detail

LOCKSTEP_INLINE void quantize_frozen(Module& model, BaseType type) {
  model.parameters();  // Names them, for errors.
  std::vector<Parameter> sensitive;
  std::vector<Parameter> others;
  for (const Named<Module*>& module : detail::named_modules(model)) {
    if (const auto* layer = dynamic_cast<const Linear*>(module.value);
        layer != nullptr && !detail::is_task_head(*layer)) {
      (detail::matches_glob("lm_head", module.name) ? sensitive : others).push_back(layer->weight);
    } else if (const auto* table = dynamic_cast<const Embedding*>(module.value)) {
      sensitive.push_back(table->weight);
    }
  }
  for (const Parameter& weight : sensitive) {
    detail::quantize_weight(weight, type == BaseType::q4 ? BaseType::q8 : type);
  }
  for (const Parameter& weight : others) {
    const auto is_tied = [&](const Parameter& other) { return other.is(weight); };
    if (std::none_of(sensitive.begin(), sensitive.end(), is_tied)) {
      detail::quantize_weight(weight, type);
    }
  }
}

}  // namespace lockstep
