#pragma once

// Pooling, which treats every channel of every image alike. A task has whole planes.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "lockstep/core/pool.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/core/unfused.hpp"
#include "lockstep/kernels/matrix.hpp"

namespace lockstep::detail {

/// From [planes, height, width] to [planes, rows.size(), columns.size()].
struct Pooling {
  std::size_t planes = 0;
  std::size_t height = 0;
  std::size_t width = 0;
  std::vector<Range> rows{};  ///< The part of the image under each window; never empty.
  std::vector<Range> columns{};
  std::size_t divisor = 0;  ///< Of a mean. 0 stands for the number of elements covered.

  /// `places` gets the index, in its plane, of each window's first largest element, or of a NaN.
  template <class T>
  void largest(const T* images, T* out, std::int32_t* places) const {
    for_each_plane([&](std::size_t pixel, std::size_t output) {
      const T* const image = images + pixel;
      const std::size_t stride = width;
      for (const Range down : rows) {
        for (const Range across : columns) {
          std::size_t best = down.begin * stride + across.begin;
          T top = image[best];
          for (std::size_t y = down.begin; y < down.end; ++y) {
            for (std::size_t at = y * stride + across.begin; at < y * stride + across.end; ++at) {
              // Arithmetic, because a branch here could not be predicted.
              best += static_cast<std::size_t>(image[at] > top) * (at - best);
              top = std::max(top, image[at]);
              if (std::isnan(image[at])) [[unlikely]] {
                best = at;
                top = image[at];
              }
            }
          }
          out[output] = top;
          places[output++] = static_cast<std::int32_t>(best);
        }
      }
    });
  }

  template <class T>
  void largest_backward(const T* out_grad, const std::int32_t* places, GradientOut<T> to) const {
    for_each_plane([&](std::size_t pixel, std::size_t first) {
      T* const image = to.data + pixel;
      std::fill_n(image, to.accumulate ? 0 : height * width, T{0});
      for (std::size_t output = first; output < first + outputs(); ++output) {
        image[places[output]] += out_grad[output];
      }
    });
  }

  template <class T>
  void mean(const T* images, T* out) const {
    for_each_plane([&](std::size_t pixel, std::size_t output) {
      for (const Range down : rows) {
        for (const Range across : columns) {
          double total = 0;
          for (std::size_t y = down.begin; y < down.end; ++y) {
            for (std::size_t x = across.begin; x < across.end; ++x) {
              total += images[pixel + y * width + x];
            }
          }
          out[output++] = static_cast<T>(total / count(down, across));
        }
      }
    });
  }

  template <class T>
  void mean_backward(const T* out_grad, GradientOut<T> to) const {
    for_each_plane([&](std::size_t pixel, std::size_t output) {
      std::fill_n(to.data + pixel, to.accumulate ? 0 : height * width, T{0});
      for (const Range down : rows) {
        for (const Range across : columns) {
          const T share = unfused(static_cast<T>(out_grad[output++] / count(down, across)));
          for (std::size_t y = down.begin; y < down.end; ++y) {
            for (std::size_t x = across.begin; x < across.end; ++x) {
              to.data[pixel + y * width + x] += share;
            }
          }
        }
      }
    });
  }

  std::size_t outputs() const { return rows.size() * columns.size(); }

  double count(Range down, Range across) const {
    return static_cast<double>(divisor != 0 ? divisor : down.size() * across.size());
  }

  /// Calls `visit` with the start of each plane in the input and in the output.
  void for_each_plane(FunctionRef<std::size_t, std::size_t> visit) const {
    parallel_ranges("pooling", planes, 4 * (height * width + outputs()), [&](Range mine) {
      for (std::size_t plane = mine.begin; plane < mine.end; ++plane) {
        visit(plane * height * width, plane * outputs());
      }
    });
  }
};

}  // namespace lockstep::detail
