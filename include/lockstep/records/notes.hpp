#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Notes for the user on how their files were read. Each kind of event gets one line, with a count.
class ReadingNotes {
 public:
  /// Counts an event, whose line will read "<verb> <count> <noun>s <reason> (<first place>)". A
  /// `line` of 0 is the whole file.
  void count(std::string_view verb, std::string_view noun, std::string_view reason,
             const std::string& file, std::size_t line = 0);

  void add(std::string sentence) { sentences_.push_back(std::move(sentence)); }

  void unused_field(const std::string& name, bool in_message);
  std::vector<std::string> lines() const;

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

#ifndef LOCKSTEP_COMPILED
#include "lockstep/records/notes.ipp"
#endif
