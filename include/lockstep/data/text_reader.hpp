#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "lockstep/core/error.hpp"
#include "lockstep/core/file.hpp"
#include "lockstep/data/encoding.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep::detail {

/// Reads a text file or a pipe, block by block, as a clean file would hold it: in UTF-8, with no
/// byte-order mark, and with LF for CRLF.
class TextReader {
 public:
  static constexpr std::size_t block_bytes = std::size_t{1} << 16U;

  explicit TextReader(File file) : file_(std::move(file)) {
    refill();
    encoding_ = detect_encoding(raw_, name());
  }

  const std::string& name() const { return file_.name(); }

  /// Appends the next block, always whole characters, to `text`. False once there is no more.
  bool append_to(std::string& text) {
    if (raw_.empty() && ended_) {
      return false;
    }
    const bool first = offset_ == 0;
    const std::size_t used = encoding_ == Encoding::utf8 ? decode_utf8() : decode_utf16();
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

 private:
  void refill() {
    std::size_t filled = raw_.size();
    raw_.resize(ended_ ? filled : block_bytes);
    while (!ended_ && filled < block_bytes) {
      const ssize_t moved = ::read(file_.descriptor(), raw_.data() + filled, block_bytes - filled);
      if (moved < 0 && errno != EINTR) {
        file_.refuse("read", errno);
      }
      ended_ = moved == 0;
      filled += moved > 0 ? static_cast<std::size_t>(moved) : 0;
    }
    raw_.resize(filled);
  }

  // Both decoders append to `decoded_` and return the bytes of `raw_` that they used.

  std::size_t decode_utf8() {
    const std::string_view raw = raw_;
    const std::size_t valid = valid_utf8_prefix(raw);
    decoded_ += raw.substr(0, valid);
    line_ += static_cast<std::size_t>(std::count(decoded_.begin(), decoded_.end(), '\n'));
    if (valid < raw.size() && (ended_ || !first_character(raw.substr(valid)).cut_short)) {
      fail(name(), " is not UTF-8 text: byte ", hex_byte(byte_at(raw, valid)), " at offset ",
           offset_ + valid, " (line ", line_, ") starts no whole character. If the file is in ",
           "another encoding, such as Windows-1252 or Latin-1, save it as UTF-8.");
    }
    return valid;
  }

  std::size_t decode_utf16() {
    std::size_t used = 0;
    while (used + 2 <= raw_.size()) {
      unsigned code = utf16_unit(raw_, used, encoding_);
      const bool paired = is_high_surrogate(code);
      if (paired && used + 4 > raw_.size()) {
        break;
      }
      const unsigned low = paired ? utf16_unit(raw_, used + 2, encoding_) : code;
      if (paired != is_low_surrogate(low)) {
        fail(name(), " is broken UTF-16: half a surrogate pair is at offset ", offset_ + used);
      }
      if (paired) {
        code = 0x10000 + (code - 0xD800) * 0x400 + (low - 0xDC00);
      }
      append_utf8(decoded_, code);
      used += paired ? 4 : 2;
    }
    if (ended_ && used < raw_.size()) {
      fail(name(), " is broken UTF-16: it ends inside the character at offset ", offset_ + used);
    }
    return used;
  }

  File file_;
  Encoding encoding_ = Encoding::utf8;
  std::string raw_;      // Read and not yet decoded; it starts at `offset_` in the file.
  std::string decoded_;  // Between calls, at most one CR.
  std::size_t offset_ = 0;
  std::size_t line_ = 1;
  bool ended_ = false;
};

/// Calls `visit(line, number)` on each line of `text` and the rest of `reader` that is not blank.
/// A line ends with LF or CR.
template <class Visit>
void for_each_line(TextReader& reader, std::string text, std::size_t max_bytes, Visit&& visit) {
  std::size_t number = 1;
  std::size_t scanned = 0;
  for (bool more = true; more;) {
    more = reader.append_to(text);
    if (!more) {
      text += '\n';
    }
    std::size_t begin = 0;
    for (; scanned < text.size(); ++scanned) {
      if (scanned - begin > max_bytes) {
        fail(reader.name(), " line ", number, " is longer than the limit of ", max_bytes, " bytes");
      }
      if (text[scanned] == '\n' || text[scanned] == '\r') {
        const std::string_view line = std::string_view(text).substr(begin, scanned - begin);
        if (line.find_first_not_of(" \t") != std::string_view::npos) {
          visit(line, number);
        }
        ++number;
        begin = scanned + 1;
      }
    }
    text.erase(0, begin);
    scanned -= begin;
  }
}

}  // namespace lockstep::detail
