#pragma once

// What a file is, judged by its first bytes.

#include <string>
#include <string_view>

namespace lockstep::detail {

/// Throws if `head` starts a format that is often given by mistake as text, tokens or weights.
void refuse_foreign_format(std::string_view head, const std::string& name);

/// The iconv name of the encoding of a text file that starts with `head`. A byte-order mark takes
/// precedence over `named`, the user's choice. The default is UTF-8.
std::string choose_encoding(std::string_view head, const std::string& named,
                            const std::string& name);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/encoding.ipp"
#endif
