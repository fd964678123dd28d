#pragma once

#include <cstddef>
#include <optional>

#include "lockstep/autograd/tensor.hpp"
#include "lockstep/kernels/args/packed.hpp"

namespace lockstep {

/// The rows of `table`, [count, width], that the integers `ids` name. Returns [ids..., width].
/// The row `padding` gets no gradient, as with PyTorch's padding_idx.
Tensor embedding(const Tensor& ids, const Tensor& table, std::optional<std::size_t> padding);

Tensor embedding(const Tensor& ids, const Tensor& table);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/ops/embedding.ipp"
#endif
