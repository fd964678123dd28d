#pragma once

// Turns a disagreement into words. Every rank learns of it at the same meeting, so they can all
// meet again to say what each had, and all end with the same error.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "lockstep/comm/call.hpp"
#include "lockstep/comm/transport.hpp"

namespace lockstep::detail {

std::string_view note_text(Bytes note);
[[noreturn]] void fail_together(Transport& transport, const std::string& message);
[[noreturn, gnu::cold]] void report_different_calls(Transport& transport, const Call& call);

/// Where the first line that differs between two texts starts, or `INT64_MAX` if none does.
std::int64_t first_different_line(std::string_view mine, std::string_view theirs);

/// All ranks' texts are alike before `line_start`, and some differ on that line.
[[noreturn, gnu::cold]] void report_different_lines(Transport& transport, const Call& call,
                                                    std::string_view text, std::size_t line_start);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/comm/agreement.ipp"
#endif
