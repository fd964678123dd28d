#pragma once

#include <string>
#include <string_view>

#include "lockstep/core/error.hpp"

namespace lockstep::detail {

/// As a defaulted argument, the place of the call.
class Where {
 public:
  constexpr Where(const char* file = __builtin_FILE(), int line = __builtin_LINE())
      : file_(file), line_(line) {}

  std::string text() const {
    const std::string_view path = file_;
    return concat(path.substr(path.rfind('/') + 1), ':', line_);
  }

 private:
  const char* file_;
  int line_;
};

}  // namespace lockstep::detail
