#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <string_view>

#include "lockstep/core/error.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/data/text_reader.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::size_t read_some(const File& file, std::span<char> room) {
  for (;;) {
    if (const ssize_t moved = ::read(file.descriptor(), room.data(), room.size()); moved >= 0) {
      return static_cast<std::size_t>(moved);
    }
    if (errno != EINTR) {
      file.refuse("read", errno);
    }
  }
}

LOCKSTEP_INLINE TextReader::TextReader(std::string source_name, Source source,
                                       const std::optional<std::string>& encoding)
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

LOCKSTEP_INLINE bool TextReader::append_to(std::string& text) {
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

LOCKSTEP_INLINE std::string TextReader::read_rest() {
  std::string text;
  while (append_to(text)) {
  }
  return text;
}

LOCKSTEP_INLINE void TextReader::refuse_encoding() const {
  fail("cannot read ", name(), ": there is no encoding named ", excerpt(encoding_),
       ". `iconv --list` shows the names.");
}

LOCKSTEP_INLINE void TextReader::refill() {
  std::size_t filled = raw_.size();
  raw_.resize(ended_ ? filled : block_bytes);
  while (!ended_ && filled < block_bytes) {
    const std::size_t moved = source_(std::span(raw_).subspan(filled));
    ended_ = moved == 0;
    filled += moved;
  }
  raw_.resize(filled);
}

LOCKSTEP_INLINE std::size_t TextReader::decode() {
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
         takes_encoding_ ? "Name its encoding with --encoding, such as "
                           "--encoding windows-1252 for a spreadsheet's."
                         : "Save it as UTF-8.");
  }
  return used;
}

LOCKSTEP_INLINE std::optional<std::string> read_text(const std::filesystem::path& path,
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
