#pragma once

#include <algorithm>
#include <span>

#include "lockstep/comm/agreement.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/core/light/vector.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::string_view note_text(Bytes note) {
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

LOCKSTEP_INLINE void fail_together(Transport& transport, const std::string& message) {
  transport.poison(message);
  throw Error(message);
}

LOCKSTEP_INLINE void report_different_calls(Transport& transport, const Call& call) {
  const auto operations = compare_notes(transport, call, describe_operation(call));
  const bool only_layouts_differ =
      std::equal(operations.begin() + 1, operations.end(), operations.begin());
  const auto deeds = compare_notes(transport, call, describe_call(call, only_layouts_differ));
  fail_together(transport, concat("collective ", call.number, " differs between ranks: ",
                                  name_sides(deeds, transport.members()),
                                  ". Every rank must make the same calls in the same order."));
}

LOCKSTEP_INLINE std::int64_t first_different_line(std::string_view mine, std::string_view theirs) {
  if (mine == theirs) {
    return INT64_MAX;
  }
  const auto alike = std::mismatch(mine.begin(), mine.end(), theirs.begin(), theirs.end());
  const std::string_view common = mine.substr(0, alike.first - mine.begin());
  return static_cast<std::int64_t>(common.rfind('\n') + 1);
}

LOCKSTEP_INLINE void report_different_lines(Transport& transport, const Call& call,
                                            std::string_view text, std::size_t line_start) {
  const std::string_view rest = text.substr(line_start);
  const std::string words =
      rest.empty() ? "had no more" : concat("had \"", rest.substr(0, rest.find('\n')), '"');
  fail_together(transport,
                concat("ranks disagree on ", call.label, " at ", call.where.text(), ": ",
                       name_sides(compare_notes(transport, call, words), transport.members()),
                       ". Every rank must have the same."));
}

}  // namespace lockstep::detail
