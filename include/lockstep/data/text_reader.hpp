#pragma once

#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "lockstep/core/error.hpp"
#include "lockstep/core/file.hpp"
#include "lockstep/data/encoding.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep::detail {

/// Fills the start of `room` from a file or a pipe, and returns how many bytes: 0 at the end.
inline std::size_t read_some(const File& file, std::span<char> room) {
  for (;;) {
    if (const ssize_t moved = ::read(file.descriptor(), room.data(), room.size()); moved >= 0) {
      return static_cast<std::size_t>(moved);
    }
    if (errno != EINTR) {
      file.refuse("read", errno);
    }
  }
}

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

  TextReader(std::string source_name, Source source, const std::optional<std::string>& encoding)
      : name_(std::move(source_name)),
        source_(std::move(source)),
        takes_encoding_(encoding.has_value()) {
    refill();
    encoding_ = choose_encoding(raw_, encoding.value_or(""), name());
    if (encoding_.find('/') != std::string::npos) {  // //IGNORE would silently drop text.
      refuse_encoding();
    }
    iconv_t converter = ::iconv_open("UTF-8", encoding_.c_str());
    if (reinterpret_cast<std::intptr_t>(converter) == -1) {
      refuse_encoding();
    }
    converter_.reset(converter);
  }

  const std::string& name() const { return name_; }

  /// Appends the next block, always whole characters, to `text`. False once there is no more.
  bool append_to(std::string& text) {
    if (raw_.empty() && ended_) {
      return false;
    }
    const bool first = offset_ == 0;
    const std::size_t used = decode();
    raw_.erase(0, used);
    offset_ += used;
    refill();

    std::string_view rest = decoded_;
    while (first && rest.starts_with("\xEF\xBB\xBF")) {
      rest.remove_prefix(3);
    }
    for (std::size_t end = 0; (end = rest.find("\r\n")) != std::string_view::npos;) {
      text += rest.substr(0, end);
      rest.remove_prefix(end + 1);
    }
    // The next block may start with the LF that belongs to a final CR.
    const std::size_t held = rest.ends_with('\r') && !raw_.empty() ? 1 : 0;
    text += rest.substr(0, rest.size() - held);
    decoded_.erase(0, decoded_.size() - held);
    return true;
  }

  std::string read_rest() {
    std::string text;
    while (append_to(text)) {
    }
    return text;
  }

 private:
  TextReader(const std::shared_ptr<const File>& file, const std::optional<std::string>& encoding)
      : TextReader(
            file->name(), [file](std::span<char> room) { return read_some(*file, room); },
            encoding) {}

  [[noreturn]] void refuse_encoding() const {
    fail("cannot read ", name(), ": there is no encoding named ", excerpt(encoding_),
         ". `iconv --list` shows the names.");
  }

  void refill() {
    std::size_t filled = raw_.size();
    raw_.resize(ended_ ? filled : block_bytes);
    while (!ended_ && filled < block_bytes) {
      const std::size_t moved = source_(std::span(raw_).subspan(filled));
      ended_ = moved == 0;
      filled += moved;
    }
    raw_.resize(filled);
  }

  /// Appends to `decoded_`, and returns the bytes of `raw_` that it used.
  std::size_t decode() {
    const std::size_t start = decoded_.size();
    // If this is too little room, the next call decodes the rest.
    decoded_.resize(start + 4 * raw_.size() + 16);
    char* in = raw_.data();
    char* out = decoded_.data() + start;
    std::size_t unread = raw_.size();
    std::size_t room = decoded_.size() - start;
    const bool stopped = ::iconv(converter_.get(), &in, &unread, &out, &room) == SIZE_MAX;
    const int cause = stopped ? errno : 0;
    if (ended_ && unread == 0) {  // Flushes a letter that iconv kept for an accent.
      ::iconv(converter_.get(), nullptr, nullptr, &out, &room);
    }
    decoded_.resize(decoded_.size() - room);
    std::size_t used = raw_.size() - unread;
    // glibc lets through values past U+10FFFF, the last character.
    const std::size_t excess = decoded_.size() - valid_utf8_prefix(decoded_);
    decoded_.resize(decoded_.size() - excess);
    line_ += static_cast<std::size_t>(std::count(decoded_.begin(), decoded_.end(), '\n'));
    if (excess > 0 || cause == EILSEQ || (cause == EINVAL && ended_)) {
      used -= std::min(used, excess);
      fail(name(), " is not ", encoding_, " text: byte ", hex_byte(byte_at(raw_, used)),
           " at offset ", offset_ + used, " (line ", line_, ") starts no whole character. ",
           takes_encoding_ ? "Name its encoding with --encoding (CorpusOptions::encoding), such as "
                             "--encoding windows-1252 for a spreadsheet's."
                           : "Save it as UTF-8.");
    }
    return used;
  }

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
inline std::optional<std::string> read_text(const std::filesystem::path& path,
                                            std::size_t most_bytes) {
  TextReader reader(File(path.string(), O_RDONLY));
  std::string text;
  while (reader.append_to(text)) {
    if (text.size() > most_bytes) {
      return std::nullopt;
    }
  }
  return text;
}

}  // namespace lockstep::detail
