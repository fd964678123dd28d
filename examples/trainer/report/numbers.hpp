#pragma once

// Numbers as people read them.

#include <cstddef>
#include <string>

#include "trainer/system/text.hpp"

namespace lockstep::trainer {

/// The shortest text that reads back as `value`.
std::string exact_text(double value);

std::string fixed_text(double value, int decimals);

/// 1,234,567
std::string count_text(std::size_t count);

/// 1.86 GiB, or with a `base` of 1000, 2 GB.
std::string size_text(std::size_t count, double base = 1024);

/// 42 s, 3 min 5 s or 2 h 10 min.
std::string duration_text(double seconds);

}  // namespace lockstep::trainer
