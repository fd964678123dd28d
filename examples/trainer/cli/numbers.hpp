#pragma once

// Numbers as people type them.

#include <cstdint>
#include <optional>
#include <string_view>

namespace lockstep::trainer {

/// A finite number, such as 0.1 or 3e-4.
std::optional<double> parse_real(std::string_view text);

/// A whole number that is not negative, such as 2000 or 20e9.
std::optional<std::uint64_t> parse_count(std::string_view text);

/// Bytes, such as 80GB, 1.3GiB, 512M or 1e9. K, M, G, T and P are powers of 1000, or with an i of
/// 1024.
std::optional<std::uint64_t> parse_size(std::string_view text);

}  // namespace lockstep::trainer
