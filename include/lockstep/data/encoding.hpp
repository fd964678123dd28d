#pragma once

// What a file is, judged by its first bytes.

#include <array>
#include <bit>
#include <string>
#include <string_view>
#include <utility>

#include "lockstep/core/error.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep::detail {

/// Throws if `head` starts a kind of file that people often pass for text, tokens or weights.
inline void refuse_foreign_format(std::string_view head, const std::string& name) {
  using namespace std::string_view_literals;
  constexpr std::array<std::pair<std::string_view, std::string_view>, 10> formats{{
      {"\x1F\x8B\x08"sv, "compressed with gzip. Unpack it first"},
      {"\x28\xB5\x2F\xFD"sv, "compressed with zstd. Unpack it first"},
      {"\xFD\x37zXZ\0"sv, "compressed with xz. Unpack it first"},
      {"BZh91AY&SY"sv, "compressed with bzip2. Unpack it first"},
      {"PK\x03\x04"sv,
       "a zip archive, as are .xlsx, .ods, .docx and PyTorch files. Unpack it, or save a "
       "spreadsheet as CSV and a document as text"},
      {"\xD0\xCF\x11\xE0"sv, "an .xls or .doc file. Save it as CSV or as text"},
      {"PAR1\x15"sv, "a Parquet file. Export it as JSON Lines"},
      {"%PDF-1."sv, "a PDF file. Export its text"},
      {"\x93NUMPY"sv, "a NumPy file. Write tokens with astype('uint16').tofile('tokens.bin')"},
      {"version https://git-lfs"sv, "a Git LFS pointer. Fetch the file itself with `git lfs pull`"},
  }};
  for (const auto& [magic, advice] : formats) {
    if (head.starts_with(magic)) {
      fail(name, " is ", advice, ".");
    }
  }
}

constexpr unsigned utf16_unit(std::string_view bytes, std::size_t offset, std::endian order) {
  const std::size_t high = order == std::endian::little ? 1 : 0;
  return byte_at(bytes, offset + high) * 256 + byte_at(bytes, offset + 1 - high);
}

constexpr bool is_high_surrogate(unsigned unit) {
  return unit >= 0xD800 && unit < 0xDC00;
}

constexpr bool is_low_surrogate(unsigned unit) {
  return unit >= 0xDC00 && unit < 0xE000;
}

/// Whether `head`, which has no byte-order mark, is UTF-16 text in this order. In such text the
/// high bytes vary less than the low ones, and spaces and line ends make some of them zero.
inline bool reads_as_utf16(std::string_view head, std::endian order) {
  std::array<std::size_t, 256> highs{};
  std::array<std::size_t, 256> lows{};
  const std::size_t units = head.size() / 2;
  std::size_t alphabetic = 0;  // Units below U+2000, whose high byte is a control code in UTF-8.
  unsigned previous = 0;
  for (std::size_t index = 0; index < units; ++index) {
    const unsigned unit = utf16_unit(head, 2 * index, order);
    if (unit < '\t' || is_high_surrogate(previous) != is_low_surrogate(unit)) {
      return false;
    }
    ++highs.at(unit / 256);
    ++lows.at(unit % 256);
    alphabetic += unit < 0x2000 ? 1 : 0;
    previous = unit;
  }
  std::size_t high_repeats = highs[0] * highs[0];  // Zeros count twice, which settles "aaaa".
  std::size_t low_repeats = lows[0] * lows[0];
  for (std::size_t value = 0; value < 256; ++value) {
    high_repeats += highs.at(value) * highs.at(value);
    low_repeats += lows.at(value) * lows.at(value);
  }
  if (2 * high_repeats <= 3 * low_repeats) {
    return false;
  }
  if (highs[0] == 0) {  // One word, as of Greek; but not a column of letters, one to a line.
    return alphabetic == units && highs['\n'] + highs['\r'] + highs['\t'] == 0 && units > 1;
  }
  const std::size_t valid = valid_utf8_prefix(head);
  return 2 * alphabetic > units ||
         (valid < head.size() && !first_character(head.substr(valid)).cut_short);
}

/// The encoding, as iconv names it, of a text file that starts with `head`. A byte-order mark comes
/// before `named`, the caller's word for it. With neither, it is UTF-8 unless it reads as UTF-16.
inline std::string choose_encoding(std::string_view head, const std::string& named,
                                   const std::string& name) {
  using namespace std::string_view_literals;
  refuse_foreign_format(head, name);
  if (head.starts_with("\xFF\xFE\0\0"sv) || head.starts_with("\0\0\xFE\xFF"sv)) {
    return "UTF-32";
  }
  if (head.starts_with("\xFF\xFE") || head.starts_with("\xFE\xFF")) {
    return "UTF-16";
  }
  if (head.starts_with("\xEF\xBB\xBF")) {
    return "UTF-8";
  }
  if (!named.empty()) {
    return named;
  }
  const auto zeros_at = [&](std::size_t offset) {
    return head.substr(offset, 2) == "\0\0"sv && head.substr(offset + 4, 2) == "\0\0"sv;
  };
  if (head.size() >= 8 && zeros_at(0) != zeros_at(2)) {
    fail(name, " is encoded as UTF-32. Save it as UTF-8 or, for data, give --encoding UTF-32",
         zeros_at(0) ? "BE." : "LE.");
  }
  if (reads_as_utf16(head, std::endian::little)) {
    return "UTF-16LE";
  }
  if (reads_as_utf16(head, std::endian::big)) {
    return "UTF-16BE";
  }
  std::size_t zeros = 0;
  for (const char byte : head) {
    zeros += byte == '\0' ? 1 : 0;
  }
  if (zeros > 1 && zeros > head.size() / 8) {
    fail(name, " is not text: it has many bytes 0x00, the first at offset ", head.find('\0'),
         ". If it holds 16-bit tokens, end its name in .bin.");
  }
  return "UTF-8";
}

}  // namespace lockstep::detail
