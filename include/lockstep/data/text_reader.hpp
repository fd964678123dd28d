#pragma once

#include <iconv.h>

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "lockstep/core/file.hpp"
#include "lockstep/data/encoding.hpp"

namespace lockstep::detail {

/// Fills the start of `room` from a file or a pipe, and returns how many bytes: 0 at the end.
std::size_t read_some(const File& file, std::span<char> room);

/// Reads a text file or a pipe block by block. It converts to UTF-8, drops the byte-order mark, and
/// turns CRLF into LF.
class TextReader {
 public:
  static constexpr std::size_t block_bytes = std::size_t{1} << 16U;

  /// Fills the start of a buffer with the next bytes, and returns how many: 0 at the end.
  using Source = std::function<std::size_t(std::span<char>)>;

  /// Pass `encoding`, even an empty one, if the user can choose it. A decoding error then suggests
  /// that option.
  explicit TextReader(File file, const std::optional<std::string>& encoding = std::nullopt)
      : TextReader(std::make_shared<const File>(std::move(file)), encoding) {}

  TextReader(std::string source_name, Source source, const std::optional<std::string>& encoding);

  const std::string& name() const { return name_; }

  /// Appends the next block, always whole characters, to `text`. False once there is no more.
  bool append_to(std::string& text);

  std::string read_rest();

 private:
  TextReader(const std::shared_ptr<const File>& file, const std::optional<std::string>& encoding)
      : TextReader(
            file->name(), [file](std::span<char> room) { return read_some(*file, room); },
            encoding) {}

  [[noreturn]] void refuse_encoding() const;
  void refill();

  /// Appends to `decoded_`, and returns the bytes of `raw_` that it used.
  std::size_t decode();

  struct CloseConverter {
    void operator()(iconv_t converter) const { ::iconv_close(converter); }
  };

  std::string name_;
  Source source_;
  bool takes_encoding_;
  std::string encoding_;
  std::unique_ptr<void, CloseConverter> converter_;
  std::string raw_;      // Read and not yet decoded; it starts at `offset_` in the file.
  std::string decoded_;  // Between calls, at most one CR.
  std::size_t offset_ = 0;
  std::size_t line_ = 1;
  bool ended_ = false;
};

/// All that a `TextReader` gives for `path`, or nothing if that is more than `most_bytes`.
std::optional<std::string> read_text(const std::filesystem::path& path, std::size_t most_bytes);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/text_reader.ipp"
#endif
