#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/core/error.hpp"
#include "lockstep/records/record.hpp"

namespace lockstep::detail {

/// What the user should hear of how their files were read. Each kind of event is one line, however
/// often it happens.
class ReadingNotes {
 public:
  /// Counts an event, whose line will read "<verb> <count> <noun>s <reason> (<first place>)". A
  /// `line` of 0 is the whole file.
  void count(std::string_view verb, std::string_view noun, std::string_view reason,
             const std::string& file, std::size_t line = 0) {
    for (Event& event : events_) {
      if (event.verb == verb && event.noun == noun && event.reason == reason) {
        ++event.count;
        return;
      }
    }
    events_.push_back({std::string(verb), std::string(noun), std::string(reason),
                       line == 0 ? file : concat(file, " line ", line)});
  }

  void unused_field(std::string_view name) {
    constexpr std::size_t most = 100;
    if (unused_.size() < most && std::find(unused_.begin(), unused_.end(), name) == unused_.end()) {
      unused_.emplace_back(name);
    }
  }

  std::vector<std::string> lines() const {
    std::vector<std::string> all;
    all.reserve(events_.size() + 1);
    for (const Event& event : events_) {
      const bool one = event.count == 1;
      all.push_back(concat(event.verb, " ", event.count, " ", event.noun, one ? " " : "s ",
                           event.reason, one ? " (" : " (the first is ", event.place, ")"));
    }
    if (!unused_.empty()) {
      all.push_back("Fields not used: " + listed(unused_));
    }
    return all;
  }

 private:
  struct Event {
    std::string verb;
    std::string noun;
    std::string reason;
    std::string place;
    std::size_t count = 1;
  };

  std::vector<Event> events_;
  std::vector<std::string> unused_;
};

}  // namespace lockstep::detail
