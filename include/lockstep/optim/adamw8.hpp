#pragma once

// AdamW with one byte for each moment. Elements form blocks of 256, counted from the start of the
// parameter, and a block is coded relative to its largest magnitude. A code is linear in the square
// root of the first moment and in the fourth root of the second, so both reach down to about 2^-14
// of the block's largest gradient.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

#include "lockstep/optim/adamw.hpp"

namespace lockstep {
namespace detail {

struct AdamW8Rule : AdamWRule {
  static constexpr std::string_view name = "AdamW8";
  static constexpr std::size_t block = 256;

  static std::size_t granule(const Shape& /*shape*/) { return block; }

  static std::vector<Slot> slots(const Options& /*options*/, const Shape& /*shape*/, DType dtype) {
    return {{"first_code", DType::uint8},
            {"second_code", DType::uint8},
            {"first_scale", dtype, block},
            {"second_scale", dtype, block}};
  }

  template <class T>
  static void update(const Options& options, Update<T>& update) {
    const auto body = formula<T>(options, update.step());
    const Block<T> dither = dither_for<T>(update.step());
    update.each([&](const Window<T>& window) {
      for_each_window({0, window.range.size()}, block, [&](Range part) {
        std::uint8_t* first_code = window.template state<std::uint8_t>(0) + part.begin;
        std::uint8_t* second_code = window.template state<std::uint8_t>(1) + part.begin;
        T& first_scale = window.state(2)[part.begin / block];
        T& second_scale = window.state(3)[part.begin / block];
        Block<T> first = decode<true>(first_code, first_scale, part.size());
        Block<T> second = decode<false>(second_code, second_scale, part.size());
        each(part.size(), body, &window.weights[part.begin], &window.grads[part.begin],
             first.data(), second.data());
        first_scale = encode<true>(first, dither, first_code, part.size());
        second_scale = encode<false>(second, dither, second_code, part.size());
      });
    });
  }

 private:
  template <class T>
  using Block = std::array<T, block>;

  /// Offsets in [0, 1) that are added before a code is truncated. Over the steps they spread
  /// evenly, so a moment that moves by less than one code a step still moves, at the right average
  /// rate.
  template <class T>
  static Block<T> dither_for(std::int64_t step) {
    Block<T> offsets;
    for (std::size_t index = 0; index < block; ++index) {
      const auto turn = static_cast<std::uint32_t>(static_cast<std::size_t>(step) + 97 * index);
      offsets[index] = static_cast<T>((turn * 0x9e3779b9U) >> 24U) / 256;  // By the golden ratio.
    }
    return offsets;
  }

  /// A first moment's code is 128 plus or minus up to 127; a second moment's is 0 to 255.
  template <bool First, class T>
  static Block<T> decode(const std::uint8_t* codes, T scale, std::size_t count) {
    Block<std::uint8_t> padded;
    padded.fill(First ? 128 : 0);
    std::copy_n(codes, count, padded.data());
    Block<T> values;
    for (std::size_t index = 0; index < block; ++index) {
      const auto code = static_cast<T>(padded[index]);
      const T root = First ? (code - 128) * (T{1} / 127) : code * (T{1} / 255);
      values[index] = scale * (First ? root * std::abs(root) : (root * root) * (root * root));
    }
    return values;
  }

  /// Returns the scale.
  template <bool First, class T>
  static T encode(Block<T>& values, const Block<T>& dither, std::uint8_t* codes,
                  std::size_t count) {
    Vec<T> largest{};
    along_row<T>(block, [&](auto at) { largest = max(largest, abs(at.read(values.data()))); });
    const T scale = max_lanes(largest);
    along_row<T>(block, [&](auto at) {
      const Vec<T> value = at.read(values.data());
      const Vec<T> root = sqrt(abs(value) / (scale > 0 ? scale : 1));
      Vec<T> code = First ? T{128} + T{127} * (value < 0 ? -root : root) : T{255} * sqrt(root);
      // A second moment never rounds to zero, or the next step would divide by almost nothing.
      code = max(splat(T{1}), code + at.read(dither.data()));
      at.write(values.data(), min(splat(T{255}), code));
    });
    Block<std::uint8_t> padded;
    for (std::size_t index = 0; index < block; ++index) {
      padded[index] = static_cast<std::uint8_t>(static_cast<std::int32_t>(values[index]));
    }
    std::copy_n(padded.data(), count, codes);
    return scale;
  }
};

}  // namespace detail

/// AdamW whose two moments take about 2 bytes a parameter instead of 8. The options are AdamW's.
using AdamW8 = PlainOptimizer<detail::AdamW8Rule>;

}  // namespace lockstep
