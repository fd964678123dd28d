#pragma once

#include <fcntl.h>
#include <zlib.h>

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "lockstep/core/error.hpp"
#include "lockstep/core/file.hpp"
#include "lockstep/data/corpus_files.hpp"
#include "lockstep/data/text_reader.hpp"
#include "lockstep/data/utf8.hpp"
#include "lockstep/records/parquet.hpp"

namespace lockstep::detail {

/// The bytes of a file or a pipe, unpacked if they are gzip. zlib's own `gzread` would drop what
/// follows the last stream, such as rows that were appended to the file.
class GzipSource {
 public:
  explicit GzipSource(const std::filesystem::path& path) : file_(path.string(), O_RDONLY) {
    packed_ = at_stream();
    if (packed_ && ::inflateInit2(&stream_, 16 + MAX_WBITS) != Z_OK) {
      fail("cannot read ", file_.name(), ": zlib has no memory");
    }
  }
  GzipSource(const GzipSource&) = delete;
  GzipSource& operator=(const GzipSource&) = delete;
  ~GzipSource() { ::inflateEnd(&stream_); }

  /// As `TextReader::Source`.
  std::size_t read(std::span<char> room) {
    if (!packed_) {
      const std::size_t moved = unread_.copy(room.data(), room.size());
      unread_.remove_prefix(moved);
      return moved > 0 ? moved : read_some(file_, room);
    }
    stream_.next_out = reinterpret_cast<Bytef*>(room.data());
    stream_.avail_out = static_cast<uInt>(room.size());
    while (stream_.avail_out == room.size() && (in_stream_ || start_stream())) {
      has(1);
      stream_.next_in = reinterpret_cast<Bytef*>(buffer_.data() + buffer_.size() - unread_.size());
      stream_.avail_in = static_cast<uInt>(unread_.size());
      const int status = ::inflate(&stream_, Z_NO_FLUSH);
      unread_.remove_prefix(unread_.size() - stream_.avail_in);
      if (status != Z_OK && status != Z_STREAM_END) {
        fail("cannot read ", file_.name(), ", a gzip file that is truncated or damaged: ",
             stream_.msg == nullptr ? "it ends too soon" : stream_.msg);
      }
      in_stream_ = status == Z_OK;
    }
    return room.size() - stream_.avail_out;
  }

 private:
  bool has(std::size_t bytes) {
    for (std::size_t moved = 1; unread_.size() < bytes && moved > 0;) {
      const std::size_t kept = unread_.size();
      buffer_.erase(0, buffer_.size() - kept).resize(TextReader::block_bytes);
      moved = read_some(file_, std::span(buffer_).subspan(kept));
      buffer_.resize(kept + moved);
      unread_ = buffer_;
    }
    return unread_.size() >= bytes;
  }

  bool at_stream() { return has(2) && unread_.starts_with("\x1F\x8B"); }

  /// False at the end of the file, which may be padded with zeros or a line end.
  bool start_stream() {
    while (has(1) && (unread_[0] == '\0' || unread_[0] == '\n' || unread_[0] == '\r')) {
      unread_.remove_prefix(1);
    }
    if (!unread_.empty() && !at_stream()) {
      fail(file_.name(), " goes on after its gzip stream, with ", excerpt(unread_, 40),
           ". Pack what was appended too, or save it as a file of its own");
    }
    ::inflateReset(&stream_);
    return !unread_.empty();
  }

  File file_;
  std::string buffer_;
  std::string_view unread_;  // The end of `buffer_`.
  z_stream stream_{};
  bool packed_ = false;
  bool in_stream_ = false;
};

/// Opens a text file or a pipe, which may be gzipped; or a Parquet file, as JSON Lines.
inline TextReader open_text(const std::filesystem::path& path, const std::string& encoding) {
  if (is_parquet(path)) {
    return {path.string(), ParquetSource(path), "UTF-8"};
  }
  const auto source = std::make_shared<GzipSource>(path);
  return {path.string(), [source](std::span<char> room) { return source->read(room); }, encoding};
}

}  // namespace lockstep::detail
