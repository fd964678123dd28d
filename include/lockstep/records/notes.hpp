#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/core/error.hpp"
#include "lockstep/records/record.hpp"

namespace lockstep::detail {

/// Notes for the user on how their files were read. Each kind of event gets one line, with a count.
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

  void add(std::string sentence) { sentences_.push_back(std::move(sentence)); }

  void unused_field(const std::string& name, bool in_message) {
    constexpr std::size_t most = 100;
    std::vector<std::string>& names = in_message ? in_messages_ : unused_;
    if (names.size() < most && std::find(names.begin(), names.end(), name) == names.end()) {
      names.push_back(name);
    }
  }

  std::vector<std::string> lines() const {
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

 private:
  struct Event {
    std::string verb;
    std::string noun;
    std::string reason;
    std::string place;
    std::size_t count = 1;
  };

  std::vector<Event> events_;
  std::vector<std::string> sentences_;
  std::vector<std::string> unused_;
  std::vector<std::string> in_messages_;
};

}  // namespace lockstep::detail
