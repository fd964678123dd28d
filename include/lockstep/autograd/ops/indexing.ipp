#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <utility>

#include "lockstep/autograd/ops/indexing.hpp"
#include "lockstep/autograd/ops/support.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep {

namespace detail {

/// Calls `visit(in_source, in_result)` for each of the int32 `indices`, which point along `dim`
/// into a source of `length` there. A task has whole lines, so it alone meets an index twice.
template <class Visit>
void for_each_gathered(const Tensor& indices, std::size_t dim, std::size_t length, Visit visit) {
  const DimSplit split(indices.shape(), dim);
  const auto* const index = read<std::int32_t>(indices);
  parallel_ranges("gather", split.outer * split.inner, 8 * split.length, [&](Range lines) {
    for (std::size_t line = lines.begin; line < lines.end; ++line) {
      const std::size_t outer = line / split.inner;
      const std::size_t inner = line % split.inner;
      for (std::size_t along = 0; along < split.length; ++along) {
        const std::size_t at = (outer * split.length + along) * split.inner + inner;
        visit((outer * length + static_cast<std::size_t>(index[at])) * split.inner + inner, at);
      }
    }
  });
}

/// `indices` are checked, and have the shape of `x` in every dimension but `dim`.
inline Tensor gathered(const Tensor& x, std::size_t dim, const Tensor& indices) {
  const std::size_t length = x.shape()[dim];
  const Tensor out = Tensor::empty(indices.shape(), x.dtype());
  dispatch_any(x.dtype(), [&]<class T>(T) {
    for_each_gathered(indices, dim, length,
                      [from = read<T>(x), to = write<T>(out)](std::size_t source, std::size_t at) {
                        to[at] = from[source];
                      });
  });
  return record(out, {x}, [indices, dim, length](const Tensor& gradient, Gradients& inputs) {
    const Tensor total = accumulator(inputs, 0);
    dispatch(gradient.dtype(), [&]<class T>(T) {
      for_each_gathered(indices, dim, length,
                        [from = read<T>(gradient), to = write<T>(total)](
                            std::size_t source, std::size_t at) { to[source] += from[at]; });
    });
  });
}

}  // namespace detail

LOCKSTEP_INLINE Tensor gather(const Tensor& x, int dim, const Tensor& index) {
  const std::size_t along = detail::dimension_of("gather", x, dim);
  Tensor source = x;
  for (std::size_t other = 0; other < x.shape().size(); ++other) {
    if (index.shape().size() != x.shape().size() ||
        (other != along && index.shape()[other] > x.shape()[other])) {
      detail::fail("gather: an index of shape ", detail::describe(index.shape()),
                   " does not fit shape ", detail::describe(x.shape()),
                   ". It needs as many dimensions, and may be larger only in dimension ", dim);
    }
    if (other != along && index.shape()[other] < x.shape()[other]) {
      source = slice(source, static_cast<int>(other), 0, index.shape()[other]);
    }
  }
  return detail::gathered(source, along,
                          detail::checked_indices("gather", "index", index, x.shape()[along]));
}

LOCKSTEP_INLINE Tensor index_select(const Tensor& x, int dim, const Tensor& index) {
  const std::size_t along = detail::dimension_of("index_select", x, dim);
  if (index.shape().size() != 1) {
    detail::fail("index_select: the index must be a vector, but its shape is ",
                 detail::describe(index.shape()));
  }
  Shape shape = x.shape();
  Shape line(shape.size(), 1);
  shape[along] = line[along] = index.numel();
  const Tensor checked = detail::checked_indices("index_select", "index", index, x.shape()[along]);
  return detail::gathered(x, along, expand(reshape(checked, line), shape));
}

namespace detail {

inline Tensor pad_with_constant(const Tensor& x, int dim, std::size_t before, std::size_t after,
                                double value) {
  const Tensor filler = alike("pad", x, value).second;
  const auto border = [&](std::size_t size) {
    Shape shape = x.shape();
    shape[dimension_index(shape, dim)] = size;
    return expand(filler, shape);
  };
  return lockstep::concat({border(before), x, border(after)}, dim);
}

inline Tensor pad_from_inside(const Tensor& x, int dim, std::int64_t before, std::int64_t after,
                              PadMode mode) {
  const auto length = static_cast<std::int64_t>(x.size(dim));
  const std::int64_t most = mode == PadMode::reflect ? length - 1 : length;
  if (length == 0 || (mode != PadMode::replicate && std::max(before, after) > most)) {
    fail("pad: dimension ", dim, " of shape ", describe(x.shape()), " is too short to supply ",
         std::max(before, after), " elements of padding");
  }
  std::vector<std::int64_t> sources;
  for (std::int64_t at = -before; at < length + after; ++at) {
    const std::int64_t nearest = std::clamp<std::int64_t>(at, 0, length - 1);
    sources.push_back(mode == PadMode::replicate ? nearest
                      : mode == PadMode::reflect ? 2 * nearest - at
                                                 : (at + length) % length);
  }
  return index_select(x, dim, Tensor({sources.size()}, sources));
}

}  // namespace detail

LOCKSTEP_INLINE Tensor pad(const Tensor& x, const std::vector<int>& amounts,
                           const PadOptions& options) {
  if (amounts.size() % 2 != 0 || amounts.size() > 2 * x.shape().size()) {
    detail::fail("pad: ", amounts.size(),
                 " amounts are not pairs for the last dimensions of shape ",
                 detail::describe(x.shape()));
  }
  const auto positive = [](std::int64_t amount) {
    return static_cast<std::size_t>(std::max<std::int64_t>(amount, 0));
  };
  Tensor out = x;
  for (std::size_t pair = 0; pair < amounts.size() / 2; ++pair) {
    const int dim = -1 - static_cast<int>(pair);
    const std::int64_t before = amounts[2 * pair];
    const std::int64_t after = amounts[2 * pair + 1];
    if (positive(-before) + positive(-after) > x.size(dim)) {
      detail::fail("pad: amounts of ", before, " and ", after, " crop more than dimension ", dim,
                   " of shape ", detail::describe(x.shape()), " has");
    }
    if (before == 0 && after == 0) {
      continue;
    }
    if (options.mode != PadMode::constant) {
      out = detail::pad_from_inside(out, dim, before, after, options.mode);
      continue;
    }
    if (before < 0 || after < 0) {
      out = slice(out, dim, positive(-before), x.size(dim) - positive(-after));
    }
    out = detail::pad_with_constant(out, dim, positive(before), positive(after), options.value);
  }
  return out;
}

}  // namespace lockstep
