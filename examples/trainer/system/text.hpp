#pragma once

// Putting messages together.

#include <cstddef>
#include <string>
#include <string_view>

#include "lockstep/core/error.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep::trainer {

// The program is released with the library, so it may use what users may not, such as `concat`.
using namespace lockstep::detail;

/// A wrong call, which ends the program with status 2. Any other `Error` ends it with 1.
class OptionError : public Error {
 public:
  using Error::Error;
};

template <class... Parts>
[[noreturn]] void refuse_call(const Parts&... parts) {
  throw OptionError(concat(parts...));
}

/// The start of something that the user wrote, short enough to quote in a message.
inline std::string first_words(std::string_view bytes) {
  constexpr std::size_t most = 120;
  const std::string_view start = bytes.substr(0, most).substr(0, bytes.find_first_of("\r\n"));
  return to_valid_utf8(start) + (start.size() < bytes.size() ? "..." : "");
}

}  // namespace lockstep::trainer
