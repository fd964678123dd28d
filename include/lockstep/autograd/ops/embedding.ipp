#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "lockstep/autograd/ops/embedding.hpp"
#include "lockstep/autograd/ops/support.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/kernels/broadcast.hpp"
#include "lockstep/kernels/fold.hpp"

namespace lockstep {

LOCKSTEP_INLINE Tensor embedding(const Tensor& ids, const Tensor& table,
                                 std::optional<std::size_t> padding) {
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
    const detail::PackedMatrix packed = detail::packed_matrix(table);
    const T* const from = packed.packing.packed() ? nullptr : detail::read<T>(table);
    T* const to = detail::write<T>(out);
    const std::int32_t* const chosen = detail::read<std::int32_t>(rows);
    detail::parallel_ranges("embedding", rows.numel(), width, [&](Range part) {
      for (std::size_t row = part.begin; row < part.end; ++row) {
        const auto index = static_cast<std::size_t>(chosen[row]);
        if (!packed.packing.packed()) {
          std::copy_n(from + index * width, width, to + row * width);
        } else if constexpr (std::is_same_v<T, float>) {
          packed.packing.ops->unpack_row(packed, index, to + row * width);
        }
      }
    });
  });
  return record(out, {table}, [rows, width, padding](const Tensor& gradient, Gradients& inputs) {
    dispatch(gradient.dtype(), [&]<class T>(T) {
      const T* const from = detail::read<T>(gradient);
      T* const to = detail::write<T>(detail::accumulator(inputs, 0));
      const auto chosen = rows.values<std::int32_t>();
      // A row of the table may be chosen many times, so threads share out the columns.
      detail::parallel_columns("embedding backward", chosen.size(), width, [&](Range columns) {
        for (std::size_t row = 0; row < chosen.size(); ++row) {
          if (static_cast<std::size_t>(chosen[row]) == padding) {
            continue;
          }
          detail::add_values(from + row * width + columns.begin,
                             to + static_cast<std::size_t>(chosen[row]) * width + columns.begin,
                             columns.size());
        }
      });
    });
  });
}

LOCKSTEP_INLINE Tensor embedding(const Tensor& ids, const Tensor& table) {
  return embedding(ids, table, std::nullopt);
}

}  // namespace lockstep
