#pragma once

#include "lockstep/core/inline.hpp"
#include "lockstep/data/idx.hpp"

namespace lockstep {

LOCKSTEP_INLINE IdxArray parse_idx(std::span<const std::uint8_t> bytes, const std::string& name) {
  if (bytes.size() < 4) {
    detail::fail(name, " is truncated: it has ", bytes.size(), " bytes, too few for an IDX file");
  }
  if (bytes[0] != 0 || bytes[1] != 0) {
    detail::fail(name, bytes[0] == 0x1F && bytes[1] == 0x8B
                           ? " is compressed with gzip. Unpack it first."
                           : " is not an IDX file: it does not start with two zero bytes");
  }
  if (bytes[2] != 0x08) {
    detail::fail(name, " holds IDX type ", detail::hex_byte(bytes[2]),
                 ", but only unsigned bytes (0x08) can be read");
  }
  const std::size_t header = 4 + 4 * std::size_t{bytes[3]};
  if (bytes.size() < header) {
    detail::fail(name, " is truncated: its header takes ", header, " bytes, but it has ",
                 bytes.size());
  }
  IdxArray array{.shape = {}, .values = bytes.subspan(header)};
  std::size_t count = 1;
  for (std::size_t offset = 4; offset < header; offset += 4) {
    std::size_t size = 0;
    for (const std::uint8_t byte : bytes.subspan(offset, 4)) {
      size = size * 256 + byte;
    }
    array.shape.push_back(size);
    if (__builtin_mul_overflow(count, size, &count)) {
      detail::fail(name, " is corrupt: the size of its shape overflows 64 bits");
    }
  }
  if (count != array.values.size()) {
    detail::fail(name, " is truncated or corrupt: its header promises ", count, " values, but ",
                 array.values.size(), " follow");
  }
  return array;
}

LOCKSTEP_INLINE IdxArray parse_idx(std::span<const std::byte> bytes, const std::string& name) {
  return parse_idx(std::span{reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()},
                   name);
}

}  // namespace lockstep
