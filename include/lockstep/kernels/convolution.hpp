#pragma once

// A convolution is three matrix products with the unfolded windows U of its images:
//
//   maps = weight U        images' gradient = fold(weight' maps)        weight's gradient = maps U'
//
// where backward's maps are the output's gradient. A task makes one block of U at a time, which
// stays in its cache. The blocks follow from the shape alone, and no two tasks share a sum.

#include <algorithm>
#include <cstddef>

#include "lockstep/core/pool.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/kernels/gemm.hpp"
#include "lockstep/kernels/image.hpp"

namespace lockstep::detail {

/// `count` items, cut into blocks of `length`.
struct Blocks {
  std::size_t count;
  std::size_t length;

  /// Almost equal blocks of at most about `most` items.
  static Blocks even(std::size_t count, std::size_t most);

  std::size_t size() const { return ceil_div(count, length); }
  Range operator[](std::size_t index) const;
  std::size_t longest() const { return std::min(count, length); }
  std::size_t shortest() const { return (*this)[size() - 1].size(); }
};

/// Images are [batch, groups * channels, height, width], the weight is [groups * filters, taps],
/// and maps are [batch, groups * filters, places]. Only the batch may be 0.
struct Convolution {
  std::size_t batch = 0;
  std::size_t groups = 1;
  std::size_t channels = 1;  ///< Of one group.
  std::size_t filters = 1;   ///< Of one group.
  Slide down{};
  Slide across{};

  std::size_t pixels() const { return down.input * across.input; }
  std::size_t places() const { return down.output * across.output; }
  std::size_t window() const { return down.window * across.window; }
  std::size_t taps() const { return channels * window(); }
  std::size_t image_size() const { return groups * channels * pixels(); }
  std::size_t maps_size() const { return groups * filters * places(); }

  /// How many samples are interleaved: one if its rows are long runs already, and otherwise as
  /// many as fit in 2^20 elements.
  std::size_t together() const;

  /// `bias` may be null.
  template <class T>
  void forward(const T* images, const T* weight, const T* bias, T* maps) const {
    const Interleaved<T> input(groups * channels, pixels(), together());
    const Interleaved<T> output(groups * filters, places(), together());
    for_each_window({0, batch}, together(), [&](Range samples) {
      T* const first = maps + samples.begin * maps_size();
      multiply<T>(samples.size(), input.load(images + samples.begin * image_size(), samples.size()),
                  weight, bias, output.target(first, samples.size()));
      output.store(first, samples.size());
    });
  }

  /// Overwrites `image_grad` unless it is null. Only that needs `weight`, and only `weight_grad`
  /// needs `images`.
  template <class T>
  void backward(const T* images, const T* weight, const T* maps, T* image_grad,
                GradientOut<T> weight_grad) const {
    const Interleaved<T> input(groups * channels, pixels(), together());
    const Interleaved<T> output(groups * filters, places(), together());
    weight_grad.start(batch == 0 ? groups * filters * taps() : 0);
    for_each_window({0, batch}, together(), [&](Range samples) {
      const std::size_t count = samples.size();
      const std::size_t first = samples.begin * image_size();
      const Strided<const T> from = output.load(maps + samples.begin * maps_size(), count);
      if (weight_grad.wanted()) {
        correlate<T>(count, input.load(images + first, count), from,
                     {weight_grad.data, weight_grad.accumulate || samples.begin > 0});
      }
      if (image_grad != nullptr) {
        scatter<T>(count, weight, from, input.target(image_grad + first, count));
        input.store(image_grad + first, count);
      }
    });
  }

 private:
  /// Runs of places that have about `columns` columns.
  Blocks bands(std::size_t samples, std::size_t columns) const;

  static Blocks scaled(Blocks blocks, std::size_t factor);

  /// Runs `body(task, block, space)` with room for a block of U of `block_size` elements, and with
  /// the working space of a product of any of the blocks `m`, `n` and `k`.
  template <class T>
  void run(std::size_t tasks, std::size_t block_size, Blocks m, Blocks n, Blocks k, bool transposed,
           FunctionRef<std::size_t, T*, T*> body) const {
    const auto space_for = [&](std::size_t depth) {
      return gemm_scratch_bytes<T>(m.longest(), n.longest(), depth, transposed);
    };
    const std::size_t space = std::max(space_for(k.longest()), space_for(k.shortest()));
    const std::size_t room = round_up(block_size, 16);
    parallel_for(
        {.name = "convolution",
         .tasks = tasks,
         .cost = groups * gemm_cost(m.count, n.count, k.count),
         .scratch_bytes = room * sizeof(T) + space},
        [&](PoolTask task) { body(task.index, task.scratch<T>(), task.scratch<T>() + room); });
  }

  /// A task has a band of places and a block of filters.
  template <class T>
  void multiply(std::size_t samples, Strided<const T> images, const T* weight, const T* bias,
                Strided<T> maps) const {
    const Blocks band = bands(samples, 128);
    const Blocks depth{taps(), round_up(Blocks::even(taps(), 256).length, 16)};
    const Blocks rows = Blocks::even(filters, band.size() < 4 ? 128 : 512);
    const auto body = [&](std::size_t task, T* block, T* space) {
      const std::size_t group = task / band.size() / rows.size();
      const Range mine = rows[task / band.size() % rows.size()];
      const std::size_t first = group * filters + mine.begin;
      Unfolding part{down, across, samples, {}, band[task % band.size()]};
      const Strided<T> out = maps.from(first, part.places.begin * samples);
      for (std::size_t row = 0; bias != nullptr && row < mine.size(); ++row) {
        std::fill_n(out.row(row), part.columns(), bias[first + row]);
      }
      for (std::size_t index = 0; index < depth.size(); ++index) {
        part.taps = depth[index];
        part.unfold(images.from(group * channels, 0), block);
        gemm<T>({.m = mine.size(),
                 .n = part.columns(),
                 .k = part.taps.size(),
                 .a = {weight + first * taps() + part.taps.begin, taps()},
                 .b = {block, part.columns()},
                 .c = out,
                 .accumulate = bias != nullptr || index > 0},
                space);
      }
    };
    run<T>(groups * rows.size() * band.size(), depth.longest() * band.longest() * samples, rows,
           scaled(band, samples), depth, false, body);
  }

  /// A task has a block of taps, and adds up the bands in order.
  template <class T>
  void correlate(std::size_t samples, Strided<const T> images, Strided<const T> maps,
                 GradientOut<T> weight_grad) const {
    const Blocks band = bands(samples, 256);
    const Blocks mine{taps(), taps() < 2048 ? std::size_t{64} : std::size_t{128}};
    const auto body = [&](std::size_t task, T* block, T* space) {
      const std::size_t group = task / mine.size();
      for (std::size_t index = 0; index < band.size(); ++index) {
        const Unfolding part{down, across, samples, mine[task % mine.size()], band[index]};
        part.unfold(images.from(group * channels, 0), block);
        gemm<T>({.m = filters,
                 .n = part.taps.size(),
                 .k = part.columns(),
                 .a = {maps.row(group * filters) + part.places.begin * samples, maps.stride},
                 .b = {block, part.columns(), true},
                 .c = {weight_grad.data + group * filters * taps() + part.taps.begin, taps()},
                 .accumulate = weight_grad.accumulate || index > 0},
                space);
      }
    };
    run<T>(groups * mine.size(), mine.longest() * band.longest() * samples, {filters, filters},
           mine, scaled(band, samples), false, body);
  }

  /// A task has a block of channels, since windows overlap within a channel.
  template <class T>
  void scatter(std::size_t samples, const T* weight, Strided<const T> maps,
               Strided<T> images) const {
    const Blocks band = bands(samples, 256);
    const Blocks planes = Blocks::even(channels, std::min(288 / window(), ceil_div(channels, 4)));
    const Blocks mine = scaled(planes, window());
    const auto body = [&](std::size_t task, T* block, T* space) {
      const std::size_t group = task / mine.size();
      const Strided<T> out = images.from(group * channels, 0);
      const Range own = planes[task % mine.size()];
      for (std::size_t channel = own.begin; channel < own.end; ++channel) {
        std::fill_n(out.row(channel), pixels() * samples, T{0});
      }
      for (std::size_t index = 0; index < band.size(); ++index) {
        const Unfolding part{down, across, samples, mine[task % mine.size()], band[index]};
        gemm<T>({.m = part.taps.size(),
                 .n = part.columns(),
                 .k = filters,
                 .a = {weight + group * filters * taps() + part.taps.begin, taps(), true},
                 .b = {maps.row(group * filters) + part.places.begin * samples, maps.stride},
                 .c = {block, part.columns()}},
                space);
        part.fold(block, out);
      }
    };
    run<T>(groups * mine.size(), mine.longest() * band.longest() * samples, mine,
           scaled(band, samples), {filters, filters}, true, body);
  }
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/kernels/convolution.ipp"
#endif
