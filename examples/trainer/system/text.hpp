#pragma once

// Putting messages together.

#include <cstddef>
#include <sstream>
#include <string>
#include <string_view>

#include "lockstep/data/utf8.hpp"
#include "lockstep/job/job_options.hpp"

namespace lockstep::trainer {

/// `parts`, streamed one after the other.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

/// Ends the program with status 1.
template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(trainer::concat(parts...));
}

/// A wrong call, which ends the program with status 2.
template <class... Parts>
[[noreturn]] void refuse_call(const Parts&... parts) {
  throw OptionError(trainer::concat(parts...));
}

/// The start of something that the user wrote, short enough to quote in a message.
inline std::string excerpt(std::string_view bytes) {
  constexpr std::size_t most = 120;
  const std::string_view start = bytes.substr(0, most).substr(0, bytes.find_first_of("\r\n"));
  return to_valid_utf8(start) + (start.size() < bytes.size() ? "..." : "");
}

}  // namespace lockstep::trainer
