#pragma once

// Ops that pick elements by index, and padding. They take any dtype.

#include <cstdint>
#include <vector>

#include "lockstep/autograd/ops/masks.hpp"
#include "lockstep/core/pool.hpp"

namespace lockstep {

/// For `dim` 1, `out[i][j][k] = x[i][index[i][j][k]][k]`. The result has the shape of `index`.
Tensor gather(const Tensor& x, int dim, const Tensor& index);

/// The slices of `x` along `dim` that the vector `index` names.
Tensor index_select(const Tensor& x, int dim, const Tensor& index);

enum class PadMode : std::uint8_t { constant, reflect, replicate, circular };

struct PadOptions {
  PadMode mode = PadMode::constant;
  double value = 0;  ///< For `constant`.
};

/// `amounts` are pairs of before and after, from the last dimension backwards, as in
/// {left, right, top, bottom}. A negative amount crops.
Tensor pad(const Tensor& x, const std::vector<int>& amounts, const PadOptions& options = {});

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/ops/indexing.ipp"
#endif
