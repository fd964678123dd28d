#pragma once

#include <unistd.h>
#include <zlib.h>

#include <cerrno>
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

namespace lockstep::detail {

/// The extension that says what a file holds: .csv for both a.csv and a.CSV.gz.
inline std::string content_extension(const std::filesystem::path& path) {
  return lower_extension(lower_extension(path) == ".gz" ? path.stem() : path);
}

/// Opens a text file or a pipe. zlib unpacks gzip, and passes anything else through.
inline TextReader open_text(const std::filesystem::path& path, const std::string& encoding) {
  const File file(path.string(), O_RDONLY);
  const int descriptor = ::fcntl(file.descriptor(), F_DUPFD_CLOEXEC, 0);
  gzFile opened = descriptor < 0 ? nullptr : ::gzdopen(descriptor, "rb");
  if (opened == nullptr) {
    file.refuse("read", errno);
  }
  const auto source = [stream = std::shared_ptr<gzFile_s>(opened, ::gzclose),
                       name = file.name()](std::span<char> room) {
    const int moved = ::gzread(stream.get(), room.data(), static_cast<unsigned>(room.size()));
    int status = Z_OK;
    const std::string_view cause = ::gzerror(stream.get(), &status);  // "<fd:3>: <cause>"
    if (status != Z_OK) {
      fail("cannot read ", name, status == Z_ERRNO ? "" : ", a gzip file that is cut or damaged",
           cause.substr(cause.find('>') + 1));
    }
    return static_cast<std::size_t>(moved);
  };
  return {file.name(), source, encoding};
}

}  // namespace lockstep::detail
