#include "trainer/report/trace.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "lockstep/core/context.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {
namespace {

using Event = detail::Timeline::Event;
using TimePoint = detail::Timeline::Clock::time_point;

constexpr std::size_t events_a_process = 65536;
constexpr std::size_t events_a_message = 256;
constexpr std::array<const char*, 3> lane_names{"main", "network", "disk"};

std::size_t ranks_a_process(const Settings& settings) {
  return settings.backend == "mpi" ? 1 : settings.world;
}

/// The moment of this rank's clock that the trace calls 0: when the earliest rank began. Machines
/// have their own clocks, so those are lined up at a barrier.
TimePoint trace_origin(Ranks& ranks, TimePoint first_event) {
  ranks.barrier();
  const TimePoint shared = ranks.group().remote() ? TimePoint::clock::now() : TimePoint{};
  std::array<std::int64_t, 1> earliest{(first_event - shared).count()};
  ranks.group().tally(earliest, Op::min, "the start of the trace");
  return shared + TimePoint::duration(earliest[0]);
}

// Each rank is shown as a process, and each of its lanes as a thread.

std::size_t thread_number(std::size_t rank, std::size_t lane) {
  return rank * lane_names.size() + lane + 1;
}

std::string name_lines(std::size_t rank) {
  const auto line = [&](const char* kind, std::size_t lane, const std::string& name) {
    return json_text({{"name", kind},
                      {"ph", "M"},
                      {"pid", rank},
                      {"tid", thread_number(rank, lane)},
                      {"args", {{"name", name}}}});
  };
  std::string text = line("process_name", 0, "rank " + std::to_string(rank));
  for (std::size_t lane = 0; lane < lane_names.size(); ++lane) {
    text += ",\n" + line("thread_name", lane, lane_names[lane]);
  }
  return text;
}

std::string event_lines(std::span<const Event> events, std::size_t rank, TimePoint origin) {
  using Microseconds = std::chrono::duration<double, std::micro>;
  std::string text;
  for (const Event& event : events) {
    const auto activity = static_cast<std::size_t>(event.activity);
    text += ",\n" + json_text({{"name", event.name},
                               {"cat", detail::activity_names.at(activity)},
                               {"ph", "X"},
                               {"ts", Microseconds(event.start - origin).count()},
                               {"dur", Microseconds(event.length).count()},
                               {"pid", rank},
                               {"tid", thread_number(rank, static_cast<std::size_t>(event.lane))}});
  }
  return text;
}

}  // namespace

std::size_t trace_event_limit(const Settings& settings) {
  return settings.trace.empty()
             ? 0
             : std::max(events_a_process / ranks_a_process(settings), events_a_message);
}

std::size_t trace_memory(const Settings& settings) {
  constexpr std::size_t event_and_copy = 2 * (sizeof(Event) + 32);
  return trace_event_limit(settings) * ranks_a_process(settings) * event_and_copy;
}

void write_trace(const Settings& settings, Ranks& ranks, const detail::File* file) {
  ranks.barrier();  // The helper threads are now idle.
  std::vector<Event> events = std::exchange(detail::context().timeline, nullptr)->events();
  if (ranks.rank() == 0 && events.size() == trace_event_limit(settings)) {
    note("The trace has only the first ", events.size(), " events of each rank");
  }
  std::sort(events.begin(), events.end(), [](const Event& left, const Event& right) {
    return std::pair(left.start, -left.length) < std::pair(right.start, -right.length);
  });
  const TimePoint origin = trace_origin(ranks, events.front().start);

  std::size_t size = 0;
  const auto append = [&](const std::string& text) {
    if (ranks.rank() == 0) {
      file->write(size, std::as_bytes(std::span{text}));
      size += text.size();
    }
  };
  append("{\"displayTimeUnit\":\"ms\",\"traceEvents\":[");
  std::span<const Event> unsent = events;
  for (std::size_t rank = 0; rank < settings.world; ++rank) {
    append((rank == 0 ? "\n" : ",\n") + name_lines(rank));
    std::string text;
    do {
      if (rank == ranks.group().rank()) {
        const std::size_t count = std::min(unsent.size(), events_a_message);
        text = event_lines(unsent.first(count), rank, origin);
        unsent = unsent.subspan(count);
      }
      ranks.group().announce(text, rank, "the trace");
      append(text);
    } while (!text.empty());
  }
  append("\n]}\n");
}

}  // namespace lockstep::trainer
