#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/core/error.hpp"
#include "lockstep/core/pool.hpp"
#include "lockstep/core/random.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/data/token_block.hpp"

namespace lockstep {
namespace detail {

/// Changing any one id changes the hash. Four independent lanes hide the multiplication's latency.
std::uint64_t hash_ids(std::span<const std::int32_t> ids);

}  // namespace detail

/// A read-only stream of token ids, in memory or mapped from files. Copies and slices share the
/// data, and any number of threads may read at once.
class Tokens {
 public:
  struct Split;

  Tokens() : Tokens(std::vector<detail::TokenBlock>(), "the data") {}

  /// Copies `ids` at the narrowest width that fits. `name` identifies them in errors.
  explicit Tokens(std::span<const std::int32_t> ids, const std::string& name = "the data");

  /// One token for each byte.
  static Tokens from_bytes(std::string_view bytes, const std::string& name = "the data");

  /// For the library's readers.
  Tokens(std::vector<detail::TokenBlock> blocks, std::string name);

  std::size_t size() const { return range_.size(); }
  bool empty() const { return range_.empty(); }
  const std::string& name() const { return name_; }

  /// The memory of the whole stream, which its slices share. A mapped file counts as 0.
  std::size_t resident_bytes() const;

  Tokens slice(Range range) const;

  /// Holds out the last `fraction` of the tokens, rounded up.
  Split split(double fraction) const;
  /// Holds out all but the first `kept`.
  Split split_at(std::size_t kept) const;

  /// The same tokens, with any id of `vocabulary` or more as an error. A stream of up to 2^26 is
  /// checked now, and a longer one is sampled. `copy` checks every id that it reads.
  Tokens limited_to(std::size_t vocabulary) const;

  /// Fills `ids` with the tokens from position `first` on.
  void copy(std::size_t first, std::span<std::int32_t> ids) const;

  std::vector<std::int32_t> to_vector() const;

  /// A hash of the length and every id, whatever their width and whichever files hold them.
  std::uint64_t fingerprint() const;

 private:
  static constexpr std::size_t whole_limit = std::size_t{1} << 26U;

  struct Stream {
    std::vector<detail::TokenBlock> blocks;
    std::vector<std::size_t> ends;  // Where each block ends in the stream.
  };

  static std::vector<detail::TokenBlock> only(detail::TokenBlock block);
  void check_bounds(Range range) const;

  /// Hashes a long stream in parallel. Short streams keep the serial hash, because checkpoints
  /// store it.
  std::uint64_t fingerprint_in_pieces() const;

  /// Calls `visit` on all of a short stream, or on evenly spaced samples of a long one, including
  /// both ends.
  template <class Visit>
  void survey(Visit&& visit) const {
    constexpr std::size_t run = std::size_t{1} << 14U;
    constexpr std::size_t runs = 1024;
    std::vector<std::int32_t> ids;
    const auto show = [&](Range window) {
      ids.resize(window.size());
      copy(window.begin, ids);
      visit(std::span<const std::int32_t>(ids));
    };
    if (size() <= whole_limit) {
      detail::for_each_window({0, size()}, run, show);
      return;
    }
    for (std::size_t index = 0; index < runs; ++index) {
      const std::size_t begin = (size() - run) * index / (runs - 1);
      show({begin, begin + run});
    }
  }

  std::shared_ptr<const Stream> stream_;
  Range range_;
  std::size_t vocabulary_ = detail::max_vocabulary;
  std::string name_;
};

struct Tokens::Split {
  Tokens train;
  Tokens held_out;
};

namespace detail {

/// `fraction` of `count`, rounded up.
std::size_t held_out_count(std::size_t count, double fraction);

/// Builds a stream from pieces. It packs a block at a time, to keep the peak near the final size.
class TokenCollector {
 public:
  explicit TokenCollector(std::string name) : name_(std::move(name)) {}

  std::size_t size() const { return packed_ + pending_.size(); }
  std::size_t resident_bytes() const;
  void append(std::span<const std::int32_t> ids);
  void append(TokenBlock block);
  Tokens finish() &&;

 private:
  static constexpr std::size_t block_tokens = std::size_t{1} << 18U;

  void pack();

  std::string name_;
  std::vector<TokenBlock> blocks_;
  std::vector<std::int32_t> pending_;
  std::size_t packed_ = 0;
  std::size_t packed_bytes_ = 0;
};

}  // namespace detail

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/tokens.ipp"
#endif
