#pragma once

// Convolution and pooling of [channels, height, width] images. A convolution is a matrix product
// once each window is unfolded into a column. That is done for a band of output rows at a time.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "lockstep/core/range.hpp"
#include "lockstep/core/storage.hpp"
#include "lockstep/kernels/broadcast.hpp"
#include "lockstep/kernels/gemm.hpp"

namespace lockstep::detail {

/// How a window slides along one axis of an image.
struct Slide {
  std::size_t input = 0;
  std::size_t window = 0;
  std::size_t stride = 1;
  std::size_t padding = 0;

  std::size_t output() const { return (input + 2 * padding - window) / stride + 1; }

  /// The input that element `tap` of the window reads for output `place`.
  std::size_t source(std::size_t place, std::size_t tap) const {
    return place * stride + tap - padding;
  }

  /// The outputs for which `tap` falls on the image, and not on its padding.
  Range reach(std::size_t tap) const {
    const auto first_at = [&](std::size_t padded) {
      return std::min(padded > tap ? ceil_div(padded - tap, stride) : 0, output());
    };
    return {first_at(padding), first_at(padding + input)};
  }

  /// The inputs under the window of output `place`.
  Range covered(std::size_t place) const {
    return within({place * stride, place * stride + window}, {padding, padding + input});
  }
};

struct ImageWindows {
  std::size_t channels = 0;
  Slide down{};
  Slide across{};

  std::size_t input_size() const { return channels * down.input * across.input; }
  std::size_t places() const { return down.output() * across.output(); }
  std::size_t taps() const { return channels * down.window * across.window; }

  /// The output rows of a band. Its unfolded windows take 2^16 elements, unless one row needs more.
  std::size_t band() const {
    const std::size_t row = std::max<std::size_t>(taps() * across.output(), 1);
    return std::clamp<std::size_t>((std::size_t{1} << 16U) / row, 1, down.output());
  }

  /// Calls `visit(in_image, in_columns, count)` for each line of the [taps, places] matrix of the
  /// output `rows` that comes from the image, where its elements are `across.stride` apart.
  template <class Visit>
  void for_each_line(Range rows, Visit visit) const {
    const std::size_t width = across.output();
    for (std::size_t y = 0; y < down.window; ++y) {
      const Range lines = within(down.reach(y), rows);
      for (std::size_t x = 0; x < across.window; ++x) {
        const Range part = across.reach(x);
        for (std::size_t channel = 0; channel < channels && !part.empty(); ++channel) {
          const std::size_t tap = (channel * down.window + y) * across.window + x;
          for (std::size_t line = lines.begin; line < lines.end; ++line) {
            const std::size_t row = channel * down.input + down.source(rows.begin + line, y);
            visit(row * across.input + across.source(part.begin, x),
                  (tap * rows.size() + line) * width + part.begin, part.size());
          }
        }
      }
    }
  }

  template <class T>
  void unfold(Range rows, const T* image, T* columns) const {
    std::fill_n(columns, taps() * rows.size() * across.output(), T{0});
    const std::size_t step = across.stride;
    for_each_line(rows, [=](std::size_t from, std::size_t to, std::size_t count) {
      std::size_t index = 0;
      for (; step == 1 && index + lanes<T> <= count; index += lanes<T>) {
        store(columns + to + index, load(image + from + index));
      }
      for (; index < count; ++index) {
        columns[to + index] = image[from + index * step];
      }
    });
  }

  /// The transpose of `unfold`. It adds to `image`.
  template <class T>
  void fold(Range rows, const T* columns, T* image) const {
    const std::size_t step = across.stride;
    for_each_line(rows, [=](std::size_t to, std::size_t from, std::size_t count) {
      std::size_t index = 0;
      for (; step == 1 && index + lanes<T> <= count; index += lanes<T>) {
        store(image + to + index, load(image + to + index) + load(columns + from + index));
      }
      for (; index < count; ++index) {
        image[to + index * step] += columns[from + index];
      }
    });
  }

  /// Calls `visit(output, first, rows, columns)` for each window of each channel. It covers `rows`
  /// and `columns` of the plane that starts at `first`.
  template <class Visit>
  void for_each_pool(Visit visit) const {
    const std::size_t height = down.output();
    const std::size_t width = across.output();
    for (std::size_t line = 0; line < channels * height; ++line) {
      const std::size_t first = line / height * down.input * across.input;
      const Range rows = down.covered(line % height);
      for (std::size_t x = 0; x < width; ++x) {
        visit(line * width + x, first, rows, across.covered(x));
      }
    }
  }

  /// Calls `visit(output, input)` for each element under each window.
  template <class Visit>
  void for_each_pooled(Visit visit) const {
    for_each_pool([&](std::size_t output, std::size_t first, Range rows, Range columns) {
      for (std::size_t y = rows.begin; y < rows.end; ++y) {
        for (std::size_t x = columns.begin; x < columns.end; ++x) {
          visit(output, first + y * across.input + x);
        }
      }
    });
  }

  /// The index of each window's first largest element, or of a NaN.
  template <class T>
  void find_largest(const T* image, std::int64_t* indices) const {
    const std::size_t width = across.input;
    for_each_pool([=](std::size_t output, std::size_t first, Range rows, Range columns) {
      std::size_t best = first + rows.begin * width + columns.begin;
      T top = image[best];
      for (std::size_t y = rows.begin; y < rows.end; ++y) {
        for (std::size_t x = columns.begin; x < columns.end; ++x) {
          // Arithmetic, because a branch here could not be predicted.
          const std::size_t at = first + y * width + x;
          best += static_cast<std::size_t>(image[at] > top) * (at - best);
          top = std::max(top, image[at]);
          if (std::isnan(image[at])) [[unlikely]] {
            best = at;
            top = image[at];
          }
        }
      }
      indices[output] = static_cast<std::int64_t>(best);
    });
  }
};

/// Images are [batch, channels, height, width], the weight is [filters, taps], and the output is
/// [batch, filters, places].
struct Convolution {
  std::size_t batch = 0;
  std::size_t filters = 0;
  ImageWindows windows{};

  /// Calls `visit(rows, in_images, in_output, columns, count)` for each band of each image, with
  /// room for its `count` columns.
  template <class T, class Visit>
  void for_each_band(Visit visit) const {
    const std::size_t width = windows.across.output();
    const Scratch<T> columns(windows.taps() * windows.band() * width);
    for (std::size_t sample = 0; sample < batch; ++sample) {
      for_each_window({0, windows.down.output()}, windows.band(), [&](Range rows) {
        visit(rows, sample * windows.input_size(),
              sample * filters * windows.places() + rows.begin * width, columns.data(),
              rows.size() * width);
      });
    }
  }

  template <class T>
  void forward(const T* images, const T* weight, const T* bias, T* output) const {
    for_each_band<T>([&](Range rows, std::size_t in, std::size_t out, T* columns, std::size_t n) {
      const Strided<T> band{output + out, windows.places()};
      for (std::size_t filter = 0; filter < filters && bias != nullptr; ++filter) {
        along_row<T>(n, [&](auto at) { at.write(band.row(filter), splat(bias[filter])); });
      }
      windows.unfold(rows, images + in, columns);
      gemm<T>({.m = filters,
               .n = n,
               .k = windows.taps(),
               .a = {weight, windows.taps()},
               .b = {columns, n},
               .c = band,
               .accumulate = bias != nullptr});
    });
  }

  template <class T>
  void add_image_gradient(const T* weight, const T* output_grad, T* image_grad) const {
    for_each_band<T>([&](Range rows, std::size_t in, std::size_t out, T* columns, std::size_t n) {
      gemm<T>({.m = windows.taps(),
               .n = n,
               .k = filters,
               .a = {weight, windows.taps(), true},
               .b = {output_grad + out, windows.places()},
               .c = {columns, n}});
      windows.fold(rows, columns, image_grad + in);
    });
  }

  template <class T>
  void add_weight_gradient(const T* images, const T* output_grad, T* weight_grad) const {
    for_each_band<T>([&](Range rows, std::size_t in, std::size_t out, T* columns, std::size_t n) {
      windows.unfold(rows, images + in, columns);
      gemm<T>({.m = filters,
               .n = windows.taps(),
               .k = n,
               .a = {output_grad + out, windows.places()},
               .b = {columns, n, true},
               .c = {weight_grad, windows.taps()},
               .accumulate = true});
    });
  }
};

}  // namespace lockstep::detail
