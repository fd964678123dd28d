#pragma once

// Turns a disagreement into words. Every rank learns of it at the same meeting, so they can all
// meet again to say what each had, and all end with the same error.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "lockstep/comm/call.hpp"
#include "lockstep/comm/transport.hpp"
#include "lockstep/core/light/vector.hpp"

namespace lockstep::detail {

inline std::string_view note_text(Bytes note) {
  return {reinterpret_cast<const char*>(note.data()), note.size()};
}

/// Every rank's `words`, cut to the length of a note. They last until the next meeting.
inline LightVector<std::string_view> compare_notes(Transport& transport, const Call& call,
                                                   std::string_view words) {
  transport.meet(call, std::as_bytes(std::span{words.substr(0, note_limit)}));
  LightVector<std::string_view> all;
  for (std::size_t peer = 0; peer < transport.size(); ++peer) {
    all.push_back(note_text(transport.note(peer)));
  }
  return all;
}

[[noreturn]] inline void fail_together(Transport& transport, const std::string& message) {
  transport.poison(message);
  throw Error(message);
}

[[noreturn, gnu::cold]] inline void report_different_calls(Transport& transport, const Call& call) {
  const auto operations = compare_notes(transport, call, describe_operation(call));
  const bool only_layouts_differ =
      std::equal(operations.begin() + 1, operations.end(), operations.begin());
  const auto deeds = compare_notes(transport, call, describe_call(call, only_layouts_differ));
  fail_together(transport, concat("collective ", call.number, " differs between ranks: ",
                                  name_sides(deeds, transport.members()),
                                  ". Every rank must make the same calls in the same order."));
}

/// Where the first line that differs between two texts starts, or `INT64_MAX` if none does.
inline std::int64_t first_different_line(std::string_view mine, std::string_view theirs) {
  if (mine == theirs) {
    return INT64_MAX;
  }
  const auto alike = std::mismatch(mine.begin(), mine.end(), theirs.begin(), theirs.end());
  const std::string_view common = mine.substr(0, alike.first - mine.begin());
  return static_cast<std::int64_t>(common.rfind('\n') + 1);
}

/// All ranks' texts are alike before `line_start`, and some differ on that line.
[[noreturn, gnu::cold]] inline void report_different_lines(Transport& transport, const Call& call,
                                                           std::string_view text,
                                                           std::size_t line_start) {
  const std::string_view rest = text.substr(line_start);
  const std::string words =
      rest.empty() ? "had no more" : concat("had \"", rest.substr(0, rest.find('\n')), '"');
  fail_together(transport,
                concat("ranks disagree on ", call.label, " at ", call.where.text(), ": ",
                       name_sides(compare_notes(transport, call, words), transport.members()),
                       ". Every rank must have the same."));
}

}  // namespace lockstep::detail
