#pragma once

// AdamW with one byte for each moment. Elements form blocks of 256, counted from the start of the
// parameter, and a block is coded relative to its largest magnitude. A code is linear in the square
// root of the first moment and in the fourth root of the second, so both reach down to about 2^-14
// of the block's largest gradient.

#include <array>
#include <cstdint>
#include <vector>

#include "lockstep/optim/adamw.hpp"

namespace lockstep {
namespace detail {

struct AdamW8Rule : AdamWRule {
  static constexpr std::string_view name = "AdamW8";
  static constexpr std::size_t block = CodedMoments<float>::block;

  static std::size_t granule(const Shape& /*shape*/) { return block; }

  static std::vector<Slot> slots(const Options& /*options*/, const Shape& /*shape*/, DType dtype) {
    return {{"first_code", DType::uint8},
            {"second_code", DType::uint8},
            {"first_scale", dtype, block},
            {"second_scale", dtype, block}};
  }

  template <class T>
  static void update(const Options& options, Update<T>& update) {
    const AdamStep<T> step = formula<T>(options, update.step());
    const Block<T> dither = dither_for<T>(update.step());
    update.each_in_parallel([&](const Window<T>& window) {
      kernels<T>().adam8(
          step, window.range.size(), window.weights.data(), window.grads.data(),
          {window.template state<std::uint8_t>(0), window.template state<std::uint8_t>(1),
           window.state(2), window.state(3), dither.data()});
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
};

#ifdef LOCKSTEP_COMPILED
extern template class GroupsOf<AdamW8Rule>;
#endif

}  // namespace detail

/// AdamW whose two moments take about 2 bytes a parameter instead of 8. The options are AdamW's.
using AdamW8 = PlainOptimizer<detail::AdamW8Rule>;

}  // namespace lockstep
