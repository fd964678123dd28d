#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>

#include "lockstep/core/pool.hpp"
#include "lockstep/kernels/args/matrix.hpp"
#include "lockstep/kernels/dispatch.hpp"

namespace lockstep::detail {

template <class T>
void fill_values(T* values, std::size_t count, T value) {
  parallel_ranges("fill", count, 1,
                  [&](Range part) { kernels<T>().fill(values + part.begin, part.size(), value); });
}

/// For work on each column of a matrix by itself. Short runs of a row are slow to read, so each
/// thread gets one run, of whole cache lines.
inline void parallel_columns(std::string_view name, std::size_t rows, std::size_t columns,
                             FunctionRef<Range> body) {
  constexpr std::size_t unit = 16;
  const std::size_t units = ceil_div(columns, unit);
  const std::size_t tasks = std::min(units, threads_for(rows * columns));
  parallel_for({.name = name, .tasks = tasks, .cost = rows * columns}, [&](PoolTask task) {
    const Range mine = chunk_at(units, tasks, task.index);
    body({mine.begin * unit, std::min(mine.end * unit, columns)});
  });
}

/// Where a gradient goes. With no `data` it is not wanted, and is not computed.
template <class T>
struct GradientOut {
  T* data = nullptr;
  bool accumulate = false;

  bool wanted() const { return data != nullptr; }

  /// Makes it ready to be added to.
  void start(std::size_t count) const {
    if (wanted() && !accumulate) {
      fill_values(data, count, T{0});
    }
  }
};

/// The sum of the rows of `matrix`: the gradient of a bias.
template <class T>
void column_sums(std::size_t rows, std::size_t columns, Strided<const T> matrix,
                 GradientOut<T> sums) {
  if (!sums.wanted()) {
    return;
  }
  parallel_columns("column sums", rows, columns, [&](Range part) {
    kernels<T>().fill(sums.data + part.begin, sums.accumulate ? 0 : part.size(), 0);
    kernels<T>().add_rows(rows, part.size(), matrix.from(0, part.begin), sums.data + part.begin);
  });
}

}  // namespace lockstep::detail
