#pragma once

// Files of token ids. nanoGPT's are bare uint16. llm.c's have a header of 256 little-endian 32-bit
// integers: a magic number, a version, the number of tokens, and zeros. The ids follow as uint16
// (magic 20240520, version 1) or uint32 (magic 20240801, version 7). Past 2^32 tokens, the header
// has only the count's low 32 bits, and llm.c cannot read the file.

#include <array>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>

#include "lockstep/core/error.hpp"
#include "lockstep/data/encoding.hpp"
#include "lockstep/data/staging.hpp"
#include "lockstep/data/token_block.hpp"
#include "lockstep/data/tokens.hpp"

namespace lockstep {
namespace detail {

struct TokenFormat {
  std::uint32_t magic;
  std::uint32_t version;
  std::size_t width;
};

inline constexpr TokenFormat narrow_tokens{20240520, 1, 2};
inline constexpr TokenFormat wide_tokens{20240801, 7, 4};
using TokenHeader = std::array<std::uint32_t, 256>;

/// Reads a file's first bytes as a header, padding them with zeros.
TokenHeader token_header(std::string_view head);

bool has_token_magic(const TokenHeader& header);
TokenBlock map_token_block(const std::filesystem::path& path);

/// Writes an llm.c token file from pieces. Nothing at `path` changes until `commit`.
class TokenFileWriter {
 public:
  TokenFileWriter(const std::filesystem::path& path, std::size_t vocabulary)
      : out_(path), vocabulary_(vocabulary) {}

  std::size_t count() const { return count_; }

  void append(std::span<const std::int32_t> ids);
  void commit();

 private:
  TokenFormat format() const { return vocabulary_ <= 0x10000 ? narrow_tokens : wide_tokens; }

  AtomicFile out_;
  std::size_t vocabulary_;
  std::size_t count_ = 0;
};

/// Calls `visit` on all the tokens, in pieces of bounded size.
template <class Visit>
void for_each_piece(const Tokens& tokens, Visit&& visit) {
  for_each_window({0, tokens.size()}, std::size_t{1} << 18U,
                  [&](Range window) { visit(tokens.slice(window).to_vector()); });
}

std::size_t largest_id(const Tokens& tokens);

}  // namespace detail

/// Maps an llm.c or nanoGPT token file, which may be larger than memory.
Tokens map_token_file(const std::filesystem::path& path);

/// Writes an llm.c token file, whole or not at all: of uint16 if every id fits, or else of uint32.
void write_token_file(const std::filesystem::path& path, const Tokens& tokens);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/token_file.ipp"
#endif
