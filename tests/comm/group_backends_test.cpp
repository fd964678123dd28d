#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "comm/ranks.hpp"

using namespace lockstep;
using detail::Group;

TEST_CASE("all_gather fills several parts from chunks of any size, and leaves the gaps") {
  const auto results = results_of(3, [](TestComm& comm) {
    const std::vector<Range> first_bounds{{4, 6}, {0, 0}, {0, 3}};
    const std::vector<Range> second_bounds{{0, 0}, {1, 2}, {0, 0}};
    std::vector<int> whole(9, -1);
    const std::vector<int> mine(first_bounds[comm.rank()].size(), comm.rank());
    if (comm.rank() == 1) {
      whole[8] = 7;
    }
    const std::array parts{Group::Gathered{mine.data(), whole.data(), first_bounds},
                           Group::Gathered{&whole[8], &whole[7], second_bounds}};
    comm.group().all_gather(parts, DType::int32, "parts");
    return whole;
  });
  CHECK(results == std::vector(3, std::vector{2, 2, 2, -1, 0, 0, -1, -1, 7}));
}

TEST_CASE("exchange shows each sender's copy of this rank's chunks once, in order") {
  const std::size_t senders = GENERATE(0, 1, 2, 3);
  const std::size_t window_bytes = GENERATE(1, 100, 100'000);
  CAPTURE(senders, window_bytes);
  const std::vector<std::vector<Range>> bounds{
      chunk_bounds(100, 3), {{0, 0}, {5, 6}, {0, 0}}, {{20, 60}, {0, 0}, {3, 10}}};
  const auto value = [](std::size_t sender, std::size_t part, std::size_t index) {
    return static_cast<int>(10'000 * (sender + 1) + 1000 * part + index);
  };

  const auto seen = results_of(3, [&](TestComm& comm) {
    const bool sending = comm.group().rank() < senders;
    std::vector buffers(3, std::vector<int>(100));
    std::vector<Group::ScatterInput> parts;
    for (std::size_t part = 0; part < 3; ++part) {
      std::iota(buffers[part].begin(), buffers[part].end(), value(comm.rank(), part, 0));
      parts.push_back({sending ? buffers[part].data() : nullptr, bounds[part]});
    }
    std::vector<int> log;
    const auto visit = [&](std::size_t part, Range window, std::span<const void* const> copies) {
      for (std::size_t index = window.begin; index < window.end; ++index) {
        log.push_back(static_cast<int>(index));
        for (const void* copy : copies) {
          log.push_back(static_cast<const int*>(copy)[index - window.begin]);
        }
        buffers[part][index] = -1;
      }
    };
    comm.group().exchange(parts, DType::int32, senders, window_bytes, visit, "parts");
    log.push_back(static_cast<int>(comm.bytes_sent()));
    return log;
  });

  const std::array bytes_sent{4 * (66 + 1 + 7), 4 * (67 + 47), 4 * (67 + 1 + 40)};
  for (std::size_t rank = 0; rank < 3; ++rank) {
    std::vector<int> expected;
    for (std::size_t part = 0; part < 3; ++part) {
      for (std::size_t index = bounds[part][rank].begin; index < bounds[part][rank].end; ++index) {
        expected.push_back(static_cast<int>(index));
        for (std::size_t sender = 0; sender < senders; ++sender) {
          expected.push_back(value(sender, part, index));
        }
      }
    }
    expected.push_back(rank < senders ? bytes_sent.at(rank) : 0);
    CHECK(seen[rank] == expected);
  }
}

TEST_CASE("exchange holds no more than a window from each peer") {
  const auto peaks = results_of(3, [](TestComm& comm) {
    const std::vector<float> values(300'000);
    const std::vector<Range> bounds = chunk_bounds(values.size(), 3);
    comm.group().exchange(
        std::array{Group::ScatterInput{values.data(), bounds}}, DType::float32, 3, 32'768,
        [](std::size_t, Range, std::span<const void* const>) {}, "");
    return std::vector{memory_usage().peak};
  });
  for (const auto& peak : peaks) {
    CHECK(peak[0] <= std::size_t{2} * 32'768);
  }
}

TEST_CASE("all_reduce_control reduces short and long lists") {
  const std::size_t count = GENERATE(2, 496, 497);
  const auto results = results_of(3, [&](TestComm& comm) {
    std::vector<std::int64_t> values(count, std::int64_t{1} << (20 * comm.rank()));
    comm.group().all_reduce_control(values, Op::sum, "counts");
    return values;
  });
  CHECK(results == std::vector(3, std::vector<std::int64_t>(count, 0x100'0010'0001)));
}

TEST_CASE("broadcast_control carries text of any length") {
  const std::size_t length = GENERATE(0, 1, 3967, 3968, 100'000);
  std::string news(length, '#');
  for (std::size_t index = 1; index < length; ++index) {
    news[index] = static_cast<char>(index % 251);
  }
  const auto heard = results_of(3, [&](TestComm& comm) {
    std::string text = comm.rank() == 2 ? news : "stale";
    comm.group().broadcast_control(text, 2, "news");
    return text;
  });
  CHECK(heard == std::vector(3, news));
}

TEST_CASE("gather_control gives rank 0 texts of any lengths") {
  const std::array<std::string, 4> texts{"short", std::string(9000, 'a') + "z", "",
                                         std::string(3968, 'b')};
  const auto heard = results_of(4, [&](TestComm& comm) {
    std::string all;
    for (const std::string& text : comm.group().gather_control(texts.at(comm.rank()), "texts")) {
      all += text + '|';
    }
    return all;
  });
  CHECK(heard == std::vector<std::string>{"short|" + texts[1] + "||" + texts[3] + '|', "", "", ""});
}

TEST_CASE("a finished task lets go of what it captured") {
  const auto owners = results_of(1, [](TestComm& comm) {
    const auto buffer = std::make_shared<int>();
    comm.group().submit([buffer] {}).wait();
    return std::vector{buffer.use_count()};
  });
  CHECK(owners[0][0] == 1);
}

TEST_CASE("the timeline shows a collective by name, with the wait for a late rank inside it") {
  const auto lines = results_of(2, [](TestComm& comm) {
    const auto timeline = std::make_shared<detail::Timeline>(1000);
    const detail::Override recording(detail::context().timeline, timeline);
    // Whichever rank comes first waits, and they cannot come together every time.
    for (int late = 0; late < 4; ++late) {
      if (comm.rank() == late % 2) {
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
      }
      comm.group().barrier("save");
    }
    std::string text;
    for (const auto& event : timeline->events()) {
      text += detail::concat(detail::activity_names.at(static_cast<std::size_t>(event.activity)),
                             ": ", event.name, '\n');
    }
    return text;
  });
  CHECK_THAT(lines[0] + lines[1], contains("waiting: wait for ranks\ncollective: barrier save\n"));
}
