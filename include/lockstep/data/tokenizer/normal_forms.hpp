#pragma once

// Unicode's normal forms, which need the target lockstep::unicode.

#ifdef LOCKSTEP_WITH_UTF8PROC
#include <utf8proc.h>
#endif

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>

#include "lockstep/core/error.hpp"

namespace lockstep::detail {

#ifdef LOCKSTEP_WITH_UTF8PROC
inline constexpr bool has_normal_forms = true;

/// Sorting a run of combining marks takes time quadratic in its length, so that has a limit.
inline void check_combining_marks(std::string_view text) {
  constexpr std::size_t max_marks = 1024;
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  for (std::size_t index = 0, run = 0; index < text.size();) {
    utf8proc_int32_t code = 0;
    index += static_cast<std::size_t>(utf8proc_iterate(bytes + index, -1, &code));
    const utf8proc_property_t* property = utf8proc_get_property(code);
    const bool mark = property->boundclass == UTF8PROC_BOUNDCLASS_EXTEND;
    run = mark || property->combining_class != 0 ? run + 1 : 0;
    if (run > max_marks) {
      fail("cannot normalize text with more than ", max_marks, " combining marks in a row");
    }
  }
}

/// `text` is valid UTF-8, and `form` is NFC, NFD, NFKC or NFKD.
inline std::string normal_form(std::string_view text, std::string_view form) {
  check_combining_marks(text);
  const int options = UTF8PROC_STABLE | (form[2] == 'K' ? UTF8PROC_COMPAT : 0) |
                      (form.back() == 'C' ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE);
  utf8proc_uint8_t* bytes = nullptr;
  const utf8proc_ssize_t size = utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                             static_cast<utf8proc_ssize_t>(text.size()), &bytes,
                                             static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<void, void (*)(void*)> owner(bytes, std::free);
  if (size < 0) {
    fail("cannot normalize text: ", utf8proc_errmsg(size));
  }
  return {reinterpret_cast<const char*>(bytes), static_cast<std::size_t>(size)};
}
#else
inline constexpr bool has_normal_forms = false;

inline std::string normal_form(std::string_view text, std::string_view /*form*/) {
  return std::string(text);
}
#endif

}  // namespace lockstep::detail
