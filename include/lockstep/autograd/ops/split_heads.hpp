#pragma once

#include <cstddef>
#include <vector>

#include "lockstep/autograd/tensor.hpp"
#include "lockstep/kernels/args/attention.hpp"

namespace lockstep::detail {

/// The queries, keys and values: three tensors, or one whose rows hold all three.
template <class T>
Qkv<T> split_heads(const AttentionShape& shape, const std::vector<Tensor>& operands) {
  const auto rows = [&](std::size_t part, std::size_t heads_before) {
    const bool packed = operands.size() == 1;
    const Tensor& x = operands[packed ? 0 : part];
    T* const data = reinterpret_cast<T*>(Access::bytes(x));
    return HeadRows<T>{data + (packed && x.numel() != 0 ? heads_before * shape.head_size : 0),
                       x.size(2), x.size(1) * x.size(2)};
  };
  return {rows(0, 0), rows(1, shape.heads), rows(2, shape.heads + shape.key_heads)};
}

}  // namespace lockstep::detail
