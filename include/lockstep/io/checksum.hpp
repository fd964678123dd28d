#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>

namespace lockstep::detail {

/// XXH64 with seed 0, of bytes that may arrive in pieces. It runs at about the speed of memory, and
/// `xxhsum` gives the same digits.
class Checksum {
 public:
  Checksum& add(std::span<const std::byte> bytes) {
    if (const std::size_t waiting = length_ % stripe; waiting != 0) {
      const std::size_t taken = std::min(stripe - waiting, bytes.size());
      std::copy_n(bytes.data(), taken, tail_.data() + waiting);
      length_ += taken;
      bytes = bytes.subspan(taken);
      if (waiting + taken == stripe) {
        absorb(tail_);
      }
    }
    const std::size_t rest = bytes.size() % stripe;
    absorb(bytes.first(bytes.size() - rest));
    std::copy_n(bytes.last(rest).data(), rest, tail_.data());
    length_ += bytes.size();
    return *this;
  }

  /// Sixteen hexadecimal digits.
  std::string text() const {
    std::string digits;
    const std::uint64_t hash = value();
    for (int shift = 60; shift >= 0; shift -= 4) {
      digits += "0123456789abcdef"[(hash >> shift) & 15U];
    }
    return digits;
  }

 private:
  static constexpr std::size_t stripe = 32;
  static constexpr std::uint64_t prime1 = 0x9e3779b185ebca87U;
  static constexpr std::uint64_t prime2 = 0xc2b2ae3d27d4eb4fU;
  static constexpr std::uint64_t prime3 = 0x165667b19e3779f9U;
  static constexpr std::uint64_t prime4 = 0x85ebca77c2b2ae63U;
  static constexpr std::uint64_t prime5 = 0x27d4eb2f165667c5U;

  template <class Word>
  static std::uint64_t load(const std::byte* bytes) {
    Word word = 0;
    std::memcpy(&word, bytes, sizeof word);
    return word;
  }

  static std::uint64_t mix(std::uint64_t lane, std::uint64_t word) {
    return std::rotl(lane + word * prime2, 31) * prime1;
  }

  void absorb(std::span<const std::byte> stripes) {
    auto [first, second, third, fourth] = lanes_;  // Copies, which stay in registers.
    for (std::size_t at = 0; at < stripes.size(); at += stripe) {
      first = mix(first, load<std::uint64_t>(&stripes[at]));
      second = mix(second, load<std::uint64_t>(&stripes[at + 8]));
      third = mix(third, load<std::uint64_t>(&stripes[at + 16]));
      fourth = mix(fourth, load<std::uint64_t>(&stripes[at + 24]));
    }
    lanes_ = {first, second, third, fourth};
  }

  std::uint64_t value() const {
    std::uint64_t hash = prime5;
    if (length_ >= stripe) {
      hash = std::rotl(lanes_[0], 1) + std::rotl(lanes_[1], 7) + std::rotl(lanes_[2], 12) +
             std::rotl(lanes_[3], 18);
      for (const std::uint64_t lane : lanes_) {
        hash = (hash ^ mix(0, lane)) * prime1 + prime4;
      }
    }
    hash += length_;
    std::span rest(tail_.data(), length_ % stripe);
    for (; rest.size() >= 8; rest = rest.subspan(8)) {
      hash = std::rotl(hash ^ mix(0, load<std::uint64_t>(rest.data())), 27) * prime1 + prime4;
    }
    for (; rest.size() >= 4; rest = rest.subspan(4)) {
      hash = std::rotl(hash ^ (load<std::uint32_t>(rest.data()) * prime1), 23) * prime2 + prime3;
    }
    for (const std::byte byte : rest) {
      hash = std::rotl(hash ^ (static_cast<std::uint64_t>(byte) * prime5), 11) * prime1;
    }
    hash = (hash ^ (hash >> 33U)) * prime2;
    hash = (hash ^ (hash >> 29U)) * prime3;
    return hash ^ (hash >> 32U);
  }

  std::array<std::uint64_t, 4> lanes_{prime1 + prime2, prime2, 0, 0 - prime1};
  std::array<std::byte, stripe> tail_{};
  std::size_t length_ = 0;
};

}  // namespace lockstep::detail
