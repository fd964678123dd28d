#pragma once

#include <algorithm>
#include <cstdint>

namespace lockstep::detail {

/// Dynamic loss scaling. Gradients are multiplied by `scale` before they are rounded to 16 bits, so
/// that small ones survive. Arithmetic is wider, so no earlier point needs the protection.
struct LossScale {
  double scale = 65536;
  std::int64_t clean_steps = 0;

  void update(bool overflowed) {
    constexpr std::int64_t steps_to_grow = 2000;
    if (overflowed) {
      *this = {std::max(scale / 2, 0x1p-40), 0};
    } else if (++clean_steps == steps_to_grow) {
      *this = {std::min(scale * 2, 0x1p40), 0};
    }
  }
};

}  // namespace lockstep::detail
