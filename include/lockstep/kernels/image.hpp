#pragma once

// Windows that slide over images, and their unfolding into the columns of a matrix.
//
// Several images are interleaved first, as [channels, height, width, samples]. Unfolding then
// copies long runs, and fills a wide matrix, however small each image is.

#include <algorithm>
#include <cstddef>
#include <optional>

#include "lockstep/core/pool.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/core/storage.hpp"
#include "lockstep/kernels/matrix.hpp"
#include "lockstep/kernels/short_vector.hpp"

namespace lockstep::detail {

/// How a window slides along one axis of an image.
struct Slide {
  std::size_t input = 1;
  std::size_t output = 1;
  std::size_t window = 1;
  std::size_t stride = 1;
  std::size_t padding = 0;
  std::size_t dilation = 1;

  /// The input that element `tap` of the window reads for output `place`.
  std::size_t source(std::size_t place, std::size_t tap) const {
    return place * stride + tap * dilation - padding;
  }

  /// Whether any window reaches beyond the image.
  bool overhangs() const { return padding > 0 || source(output - 1, window - 1) >= input; }

  /// The outputs for which `tap` falls on the image, and not on its padding.
  Range reach(std::size_t tap) const {
    const std::size_t offset = tap * dilation;
    const auto first_at = [&](std::size_t padded) {
      return std::min(padded > offset ? ceil_div(padded - offset, stride) : 0, output);
    };
    return {first_at(padding), first_at(padding + input)};
  }
};

/// A block of the matrix of unfolded windows. The matrix has a row for each tap, which is one
/// element of the window in one channel, and a column for each output place of each sample.
struct Unfolding {
  Slide down{};
  Slide across{};
  std::size_t samples = 1;
  Range taps{};
  Range places{};

  std::size_t columns() const { return places.size() * samples; }

  /// Calls `visit(channel, in_channel, in_block, count)` for each run of `count` places that a tap
  /// reads from the image. In the image, they are `across.stride` places apart.
  template <class Visit>
  void for_each_run(Visit visit) const {
    const std::size_t window = down.window * across.window;
    const std::size_t width = across.output;
    const Range lines{places.begin / width, ceil_div(places.end, width)};
    for (std::size_t first = taps.begin; first < std::min(taps.begin + window, taps.end); ++first) {
      const std::size_t y = first % window / across.window;
      const std::size_t x = first % across.window;
      const Range rows = down.reach(y);
      const Range part = across.reach(x);
      for (std::size_t line = std::max(lines.begin, rows.begin);
           line < std::min(lines.end, rows.end); ++line) {
        const Range run = within({line * width + part.begin, line * width + part.end}, places);
        const std::size_t pixel = down.source(line, y) * across.input +
                                  across.source(places.begin + run.begin - line * width, x);
        std::size_t channel = first / window;
        for (std::size_t tap = first; tap < taps.end && !run.empty(); tap += window) {
          visit(channel++, pixel * samples, (tap - taps.begin) * columns() + run.begin * samples,
                run.size());
        }
      }
    }
  }

  /// `images` has a row for each channel.
  template <class T>
  void unfold(Strided<const T> images, T* block) const {
    if (down.overhangs() || across.overhangs()) {
      std::fill_n(block, taps.size() * columns(), T{0});
    }
    for_each_run([=, step = across.stride, each = samples](std::size_t channel, std::size_t from,
                                                           std::size_t to, std::size_t count) {
      const T* const source = images.row(channel) + from;
      if (step == 1) {
        std::copy_n(source, count * each, block + to);
        return;
      }
      for (std::size_t place = 0; place < count; ++place) {
        move_run<false>(source + place * step * each, block + to + place * each, each);
      }
    });
  }

  /// The transpose of `unfold`. It adds to `images`.
  template <class T>
  void fold(const T* block, Strided<T> images) const {
    for_each_run([=, step = across.stride, each = samples](std::size_t channel, std::size_t to,
                                                           std::size_t from, std::size_t count) {
      const std::size_t length = step == 1 ? count * each : each;
      for (std::size_t done = 0; done < count * each; done += length) {
        move_run<true>(block + from + done, images.row(channel) + to + done * step, length);
      }
    });
  }
};

/// Room for up to `most` samples of [planes, size], as [planes, size, samples]. One sample is
/// in that order already, so it is used where it lies.
template <class T>
class Interleaved {
 public:
  Interleaved(std::size_t planes, std::size_t size, std::size_t most)
      // Rows that are a power of two apart would compete for a few lines of the cache.
      : planes_(planes), size_(size), stride_(round_up(size * most, 32) + 16) {
    if (most > 1) {
      scratch_.emplace(planes * stride_);
    }
  }

  Strided<const T> load(const T* first, std::size_t samples) const {
    if (samples == 1) {
      return {first, size_};
    }
    for_each_plane(samples, [&](std::size_t plane, T* row) {
      transpose_values<T>(samples, size_, {first + plane * size_, planes_ * size_}, {row, samples});
    });
    return {scratch_->data(), stride_};
  }

  /// Where to compute what `store` will put at `first`.
  Strided<T> target(T* first, std::size_t samples) const {
    return samples == 1 ? Strided<T>{first, size_} : Strided<T>{scratch_->data(), stride_};
  }

  void store(T* first, std::size_t samples) const {
    if (samples == 1) {
      return;
    }
    for_each_plane(samples, [&](std::size_t plane, T* row) {
      transpose_values<T>(size_, samples, {row, samples}, {first + plane * size_, planes_ * size_});
    });
  }

 private:
  void for_each_plane(std::size_t samples, FunctionRef<std::size_t, T*> visit) const {
    parallel_ranges("interleave", planes_, 2 * size_ * samples, [&](Range planes) {
      for (std::size_t plane = planes.begin; plane < planes.end; ++plane) {
        visit(plane, scratch_->data() + plane * stride_);
      }
    });
  }

  std::size_t planes_;
  std::size_t size_;
  std::size_t stride_;
  std::optional<Scratch<T>> scratch_;
};

}  // namespace lockstep::detail
