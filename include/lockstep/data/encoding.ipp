#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "lockstep/core/error.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/data/encoding.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void refuse_foreign_format(std::string_view head, const std::string& name) {
  using namespace std::string_view_literals;
  constexpr std::array<std::pair<std::string_view, std::string_view>, 10> formats{{
      {"\x1F\x8B\x08"sv,
       "compressed with gzip. Unpack it first, or read it as data with read_dataset"},
      {"\x28\xB5\x2F\xFD"sv, "compressed with zstd. Unpack it first"},
      {"\xFD\x37zXZ\0"sv, "compressed with xz. Unpack it first"},
      {"BZh91AY&SY"sv, "compressed with bzip2. Unpack it first"},
      {"PK\x03\x04"sv,
       "a zip archive, as are .xlsx, .ods, .docx and PyTorch files. Unpack it, or save a "
       "spreadsheet as CSV and a document as text"},
      {"\xD0\xCF\x11\xE0"sv, "an .xls or .doc file. Save it as CSV or as text"},
      {"PAR1\x15"sv,
       "a Parquet file, which can be read only as data, with read_dataset, and not from a pipe or "
       "through gzip"},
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

LOCKSTEP_INLINE std::string choose_encoding(std::string_view head, const std::string& named,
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
  // Text in UTF-16 or UTF-32 is often valid UTF-8 too, but full of control codes.
  const auto controls =
      static_cast<std::size_t>(std::count_if(head.begin(), head.end(), [](char letter) {
        const auto byte = static_cast<unsigned char>(letter);
        return byte < '\t' || (byte > '\r' && byte < 0x1B);
      }));
  if (controls > 1 && controls > head.size() / 16) {
    fail(name, " is not UTF-8 text: it has many control bytes, such as 0x00. Save it as UTF-8 or, ",
         "for data, name its encoding: --encoding UTF-16LE, --encoding UTF-16BE or --encoding ",
         "UTF-32LE. If it holds 16-bit tokens, end its name in .bin.");
  }
  return "UTF-8";
}

}  // namespace lockstep::detail
