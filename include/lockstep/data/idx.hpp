#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "lockstep/core/error.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep {

struct IdxArray {
  std::vector<std::size_t> shape;
  std::span<const std::uint8_t> values;  ///< Row-major, and a view of the bytes that were parsed.
};

/// Parses an IDX file of unsigned bytes, which is MNIST's format: 0, 0, the type, the rank,
/// big-endian sizes, then the values. `name` identifies it in errors.
IdxArray parse_idx(std::span<const std::uint8_t> bytes, const std::string& name);

IdxArray parse_idx(std::span<const std::byte> bytes, const std::string& name);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/idx.ipp"
#endif
