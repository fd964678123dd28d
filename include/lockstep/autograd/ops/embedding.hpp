#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "lockstep/autograd/ops/support.hpp"
#include "lockstep/kernels/broadcast.hpp"

namespace lockstep {

/// The rows of `table`, [count, width], that the integers `ids` name. Returns [ids..., width].
inline Tensor embedding(const Tensor& ids, const Tensor& table) {
  detail::require_float("embedding", table);
  if (table.shape().size() != 2) {
    detail::fail("embedding: the table must be [count, width], but its shape is ",
                 detail::describe(table.shape()));
  }
  const Tensor rows = detail::checked_indices("embedding", "token", ids, table.size(0));
  const std::size_t width = table.size(1);
  Shape shape = ids.shape();
  shape.push_back(width);
  const Tensor out = Tensor::empty(std::move(shape), table.dtype());
  dispatch(table.dtype(), [&]<class T>(T) {
    const T* const from = detail::read<T>(table);
    T* to = detail::write<T>(out);
    for (const std::int32_t row : rows.values<std::int32_t>()) {
      to = std::copy_n(from + static_cast<std::size_t>(row) * width, width, to);
    }
  });
  return record(out, {table}, [rows, width](const Tensor& gradient, Gradients& inputs) {
    dispatch(gradient.dtype(), [&]<class T>(T) {
      const T* from = detail::read<T>(gradient);
      T* const to = detail::write<T>(detail::accumulator(inputs, 0));
      for (const std::int32_t row : rows.values<std::int32_t>()) {
        detail::add_values(from, to + static_cast<std::size_t>(row) * width, width);
        from += width;
      }
    });
  });
}

}  // namespace lockstep
