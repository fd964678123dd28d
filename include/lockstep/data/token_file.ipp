#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/files.hpp"
#include "lockstep/data/token_file.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE TokenHeader token_header(std::string_view head) {
  TokenHeader header{};
  std::memcpy(header.data(), head.data(), std::min(head.size(), sizeof header));
  return header;
}

LOCKSTEP_INLINE bool has_token_magic(const TokenHeader& header) {
  return header[0] == narrow_tokens.magic || header[0] == wide_tokens.magic;
}

/// Checks an llm.c header against the size of its file, and returns the bytes per token.
inline std::size_t check_token_header(const TokenHeader& header, const File& file) {
  const TokenFormat format = header[0] == narrow_tokens.magic ? narrow_tokens : wide_tokens;
  const std::size_t size = file.size();
  if (size < sizeof header) {
    fail(file.name(), " is truncated: its header takes ", sizeof header, " bytes, but it has ",
         size);
  }
  if (header[1] != format.version) {
    fail(file.name(), " is a token file of version ", header[1], ", but with magic number ",
         format.magic, " only version ", format.version, " is known");
  }
  // The header has room only for the count's low 32 bits.
  const std::size_t bytes = size - sizeof header;
  if (bytes % format.width != 0 || static_cast<std::uint32_t>(bytes / format.width) != header[2]) {
    fail(file.name(), " is truncated or corrupt: its header promises ", header[2], " tokens of ",
         format.width, " bytes, but ", bytes, " bytes follow");
  }
  return format.width;
}

/// A file with no header cannot be validated, but the usual mistakes can be detected.
inline void check_bare_tokens(std::string_view head, const File& file) {
  refuse_foreign_format(head, file.name());
  const TokenHeader words = token_header(head);
  if (words[0] / 10000 == 2024 && words[1] < 16 && words[254] == 0 && words[255] == 0 &&
      head.size() == sizeof words) {
    fail(file.name(), " is an llm.c file with magic number ", words[0], ", not a token file (",
         narrow_tokens.magic, " or ", wide_tokens.magic, ")");
  }
  if (file.size() % 2 != 0) {
    fail(file.name(), " is truncated or not a token file: 16-bit tokens cannot fill ", file.size(),
         " bytes");
  }
  // Read as uint16, a wider id would come out as its low half, then a zero or another tiny number.
  const std::uint32_t largest = *std::max_element(words.begin(), words.end());
  const bool all_narrow = head.size() == sizeof words && largest <= 0xFFFF &&
                          std::count(words.begin(), words.end(), 0U) < 192;
  const bool large_then_tiny =
      head.size() >= 8 && file.size() % 4 == 0 && largest < 0x100000 &&
      std::any_of(words.begin(), words.end(), [](std::uint32_t id) { return id % 0x10000 > 0xFF; });
  if (all_narrow || large_then_tiny) {
    fail(file.name(), " seems to hold ids of 32 or 64 bits, but a token file with no header must ",
         "hold 16-bit ones. Write it as uint16, or with an llm.c header.");
  }
}

LOCKSTEP_INLINE TokenBlock map_token_block(const std::filesystem::path& path) {
  const File file = open_regular(path);
  const std::string head = read_head(file, sizeof(TokenHeader));
  const TokenHeader header = token_header(head);
  TokenBlock block{.source = path.string(), .width = 2};
  if (has_token_magic(header)) {
    block.width = check_token_header(header, file);
    block.header_bytes = sizeof header;
  } else {
    check_bare_tokens(head, file);
  }
  block.count = (file.size() - block.header_bytes) / block.width;
  if (block.count == 0) {
    fail(block.source, " is empty: it has 0 tokens");
  }
  block.mapping = std::make_unique<const FileMapping>(file);
  return block;
}

LOCKSTEP_INLINE void TokenFileWriter::append(std::span<const std::int32_t> ids) {
  check_vocabulary(ids, vocabulary_, out_.file().name(), count_);
  const std::vector<std::uint8_t> bytes = pack_ids(ids, format().width);
  out_.file().write(sizeof(TokenHeader) + count_ * format().width, std::as_bytes(std::span{bytes}));
  count_ += ids.size();
}

LOCKSTEP_INLINE void TokenFileWriter::commit() {
  const TokenHeader header{format().magic, format().version, static_cast<std::uint32_t>(count_)};
  out_.file().write(0, std::as_bytes(std::span{header}));
  out_.commit();
}

LOCKSTEP_INLINE std::size_t largest_id(const Tokens& tokens) {
  std::int32_t largest = 0;
  for_each_piece(tokens, [&](std::span<const std::int32_t> ids) {
    largest = std::max(largest, *std::max_element(ids.begin(), ids.end()));
  });
  return static_cast<std::size_t>(largest);
}

}  // namespace detail

LOCKSTEP_INLINE Tokens map_token_file(const std::filesystem::path& path) {
  std::vector<detail::TokenBlock> blocks;
  blocks.push_back(detail::map_token_block(path));
  return {std::move(blocks), path.string()};
}

LOCKSTEP_INLINE void write_token_file(const std::filesystem::path& path, const Tokens& tokens) {
  detail::TokenFileWriter writer(path, detail::largest_id(tokens) + 1);
  detail::for_each_piece(tokens, [&](std::span<const std::int32_t> ids) { writer.append(ids); });
  writer.commit();
}

}  // namespace lockstep
