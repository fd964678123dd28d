#pragma once

#include <algorithm>

#include "lockstep/core/error.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/records/notes.hpp"
#include "lockstep/records/record.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void ReadingNotes::count(std::string_view verb, std::string_view noun,
                                         std::string_view reason, const std::string& file,
                                         std::size_t line) {
  for (Event& event : events_) {
    if (event.verb == verb && event.noun == noun && event.reason == reason) {
      ++event.count;
      return;
    }
  }
  events_.push_back({std::string(verb), std::string(noun), std::string(reason),
                     line == 0 ? file : concat(file, " line ", line)});
}

LOCKSTEP_INLINE void ReadingNotes::unused_field(const std::string& name, bool in_message) {
  constexpr std::size_t most = 100;
  std::vector<std::string>& names = in_message ? in_messages_ : unused_;
  if (names.size() < most && std::find(names.begin(), names.end(), name) == names.end()) {
    names.push_back(name);
  }
}

LOCKSTEP_INLINE std::vector<std::string> ReadingNotes::lines() const {
  std::vector<std::string> all;
  all.reserve(events_.size() + sentences_.size() + 1);
  for (const Event& event : events_) {
    const bool one = event.count == 1;
    all.push_back(concat(event.verb, " ", event.count, " ", event.noun, one ? " " : "s ",
                         event.reason, one ? " (" : " (the first is ", event.place, ")"));
  }
  all.insert(all.end(), sentences_.begin(), sentences_.end());
  std::string fields = listed(unused_);
  if (!in_messages_.empty()) {
    fields += concat(fields.empty() ? "" : "; ", listed(in_messages_),
                     " in messages, unless the chat template writes ",
                     in_messages_.size() == 1 ? "it" : "them");
  }
  if (!fields.empty()) {
    all.push_back("Fields not used: " + fields);
  }
  return all;
}

}  // namespace lockstep::detail
