#pragma once

// Numbers as people type them, and as they read them.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace lockstep::trainer {

constexpr std::size_t ceil_div(std::size_t count, std::size_t step) {
  return (count + step - 1) / step;
}

/// A finite number, such as 0.1 or 3e-4.
std::optional<double> parse_real(std::string_view text);

/// A whole number that is not negative, such as 2000 or 20e9.
std::optional<std::uint64_t> parse_count(std::string_view text);

/// Bytes, such as 80GB, 1.3GiB, 512M or 1e9. K, M, G, T and P are powers of 1000, or with an i of
/// 1024.
std::optional<std::uint64_t> parse_size(std::string_view text);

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
