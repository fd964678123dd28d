#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/train/trace.hpp"

namespace lockstep {

LOCKSTEP_INLINE std::size_t TraceFile::event_limit(std::size_t ranks_in_process) {
  return std::max(events_a_process / ranks_in_process, events_a_message);
}

LOCKSTEP_INLINE std::size_t TraceFile::memory(std::size_t ranks_in_process) {
  constexpr std::size_t event_and_copy = 2 * (sizeof(Event) + 32);
  return event_limit(ranks_in_process) * ranks_in_process * event_and_copy;
}

LOCKSTEP_INLINE void TraceFile::write(Ranks& ranks, std::vector<Event> events, TraceFile* file) {
  std::sort(events.begin(), events.end(), [](const Event& left, const Event& right) {
    return std::pair(left.start, -left.length) < std::pair(right.start, -right.length);
  });
  const TimePoint origin =
      origin_of(ranks, events.empty() ? TimePoint::clock::now() : events.front().start);
  const auto append = [&](const std::string& text) {
    if (file != nullptr) {
      file->file_.append(text);
    }
  };
  append(std::string(detail::trace_signature.substr(0, detail::trace_signature.find('\n'))));
  std::span<const Event> unsent = events;
  std::size_t pool_threads = 0;
  for (const Event& event : events) {
    pool_threads = std::max(pool_threads, event.lane == detail::Lane::pool ? event.thread + 1 : 0);
  }
  for (std::size_t rank = 0; rank < ranks.group().size(); ++rank) {
    std::string text = name_lines(rank, pool_threads);
    ranks.group().broadcast_control(text, rank, "the trace");
    append((rank == 0 ? "\n" : ",\n") + text);
    do {
      if (rank == ranks.group().rank()) {
        const std::size_t count = std::min(unsent.size(), events_a_message);
        text = event_lines(unsent.first(count), rank, origin);
        unsent = unsent.subspan(count);
      }
      ranks.group().broadcast_control(text, rank, "the trace");
      append(text);
    } while (!text.empty());
  }
  append("\n]}\n");
  if (file != nullptr) {
    file->file_.commit();
  }
}

LOCKSTEP_INLINE TraceFile::TimePoint TraceFile::origin_of(Ranks& ranks, TimePoint first_event) {
  ranks.barrier();
  const TimePoint shared = ranks.group().remote() ? TimePoint::clock::now() : TimePoint{};
  std::array<std::int64_t, 1> earliest{(first_event - shared).count()};
  ranks.group().all_reduce_control(earliest, Op::min, "the start of the trace");
  return shared + TimePoint::duration(earliest[0]);
}

LOCKSTEP_INLINE std::size_t TraceFile::thread_id(std::size_t rank, std::size_t lane) {
  return lane < lane_names.size() ? rank * lane_names.size() + lane + 1
                                  : (rank + 1) * pool_ids + lane;
}

LOCKSTEP_INLINE std::string TraceFile::line(detail::Json event, std::size_t rank,
                                            std::size_t lane) {
  event["pid"] = process_id(rank);
  event["tid"] = thread_id(rank, lane);
  return event.dump(-1, ' ', false, detail::Json::error_handler_t::replace);
}

LOCKSTEP_INLINE std::string TraceFile::name_lines(std::size_t rank, std::size_t pool_threads) {
  const auto naming = [&](const std::string& kind, std::size_t lane, const std::string& name) {
    return R"({"name":")" + kind + R"(","ph":"M","pid":)" + std::to_string(process_id(rank)) +
           R"(,"tid":)" + std::to_string(thread_id(rank, lane)) + R"(,"args":{"name":")" + name +
           R"("}})";
  };
  std::string text = naming("process_name", 0, "rank " + std::to_string(rank));
  for (std::size_t lane = 0; lane < lane_names.size(); ++lane) {
    text += ",\n" + naming("thread_name", lane, lane_names[lane]);
  }
  for (std::size_t thread = 0; thread < pool_threads; ++thread) {
    text +=
        ",\n" + naming("thread_name", lane_names.size() + thread, "pool " + std::to_string(thread));
  }
  return text;
}

LOCKSTEP_INLINE std::string TraceFile::event_lines(std::span<const Event> events, std::size_t rank,
                                                   TimePoint origin) {
  using Microseconds = std::chrono::duration<double, std::micro>;
  std::string text;
  for (const Event& event : events) {
    text +=
        ",\n" + line({{"name", event.name},
                      {"cat", detail::activity_names.at(static_cast<std::size_t>(event.activity))},
                      {"ph", "X"},
                      {"ts", Microseconds(event.start - origin).count()},
                      {"dur", Microseconds(event.length).count()}},
                     rank, static_cast<std::size_t>(event.lane) + event.thread);
  }
  return text;
}

}  // namespace lockstep
