#include "lockstep/comm/threads.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cmath>
#include <ctime>
#include <fstream>
#include <future>
#include <limits>
#include <span>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "lockstep/core/storage.hpp"
#include "support/catch.hpp"

using namespace lockstep;

TEST_CASE("a world outside 1 to 1024 is refused by its value") {
  const int world = GENERATE(-1, 0, 1025);
  CHECK_THROWS_WITH(launch(world, [](auto&) {}),
                    contains("1 to 1024 ranks, but it has " + std::to_string(world)));
}

TEST_CASE("a timeout must be above zero, and may be infinite") {
  const auto meet = [](auto& comm) { comm.barrier(); };
  CHECK_THROWS_WITH(launch(2, meet, {.timeout = 0}), contains("above 0 seconds, but it is 0"));
  CHECK_THROWS_WITH(launch(2, meet, {.timeout = std::nan("")}), contains("but it is nan"));
  CHECK_NOTHROW(launch(8, meet, {.timeout = std::numeric_limits<double>::infinity()}));
}

TEST_CASE("the largest world works") {
  const int world = detail::sanitized ? 128 : 1024;  // Sanitizers need megabytes for each thread.
  std::vector<int> sums(world);
  launch(world, [&](auto& comm) {
    std::array value{comm.rank()};
    comm.all_reduce(std::span{value});
    sums[comm.rank()] = value[0];
  });
  CHECK(sums == std::vector(world, world * (world - 1) / 2));
}

TEST_CASE("in a large group, every rank learns that any one of them differs") {
  constexpr int world = 12;
  for (int odd = 0; odd < world; ++odd) {
    for (const bool in_text : {false, true}) {
      std::atomic<int> told = 0;
      const auto program = [&](auto& comm) {
        const bool differs = comm.rank() == odd;
        comm.group().agree_on("the seed", "1");
        try {
          in_text ? comm.group().agree_on("the seed", differs ? "2" : "1")
                  : comm.group().barrier(differs ? "2" : "1");
        } catch (const Error&) {
          ++told;
        }
      };
      CHECK_THROWS_WITH(launch(world, program),
                        contains("rank " + std::to_string(odd) +
                                 (in_text ? " had \"2\"" : " called barrier() for 2")));
      CHECK(told == world);
    }
  }
}

TEST_CASE("no rank leaves a barrier before all have come") {
  std::atomic<int> arrivals = 0;
  std::atomic<int> early = 0;
  launch(5, [&](auto& comm) {
    for (int round = 1; round <= 200; ++round) {
      ++arrivals;
      comm.barrier();
      early += arrivals < 5 * round ? 1 : 0;
    }
  });
  CHECK(early == 0);
}

TEST_CASE("a non-blocking call returns before the other ranks have made theirs") {
  std::promise<void> returned;
  std::future_status status{};
  launch(2, [&](auto& comm) {
    if (comm.rank() == 0) {
      const Request request = comm.barrier_async();
      returned.set_value();
    } else {
      status = returned.get_future().wait_for(std::chrono::seconds(20));
      comm.barrier();
    }
  });
  CHECK(status == std::future_status::ready);
}

TEST_CASE("ranks that wait long sleep") {
  const std::clock_t before = std::clock();
  launch(2, [](auto& comm) {
    std::this_thread::sleep_for(std::chrono::milliseconds(300 * comm.rank()));
    comm.barrier();
  });
  CHECK(static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC < 0.1);
}

TEST_CASE("ranks share the usable cores, unless the launcher chose a number of threads") {
  const std::size_t cores = detail::usable_cores();
  const auto threads_of_last_rank = [](int world) {
    std::size_t threads = 0;
    launch(world, [&](auto& comm) {
      if (comm.rank() == world - 1) {
        threads = num_threads();
      }
    });
    return threads;
  };
  CHECK(threads_of_last_rank(1) == cores);
  CHECK(threads_of_last_rank(2) == (cores < 2 ? 1 : cores / 2));
  set_num_threads(5);
  CHECK(threads_of_last_rank(3) == 5);
  set_num_threads(0);
}

TEST_CASE("launch rethrows the first failure with its own type") {
  const auto failing = [](const auto& exception) {
    return [=](auto& comm) {
      if (comm.rank() == 2) {
        throw exception;
      }
      try {
        comm.barrier();
      } catch (const Error&) {
        throw std::logic_error("a consequence");
      }
    };
  };
  CHECK_THROWS_AS(launch(4, failing(std::range_error("the cause"))), std::range_error);
  CHECK_THROWS_AS(launch(4, failing(7)), int);
}

TEST_CASE("an error stays short when every rank differs") {
  const auto program = [](auto& comm) {
    std::vector<float> values(comm.rank());
    comm.all_reduce(std::span{values});
  };
  CHECK_THROWS_WITH(launch(20, program), contains("rank 7 called all_reduce(sum, 7 x float32)") &&
                                             contains("with more differences on ranks 8 to 19."));
}

TEST_CASE("when a thread cannot start, no rank runs and launch says why") {
  rlim_t pages = 0;
  if (detail::sanitized || !(std::ifstream("/proc/self/statm") >> pages)) {
    return;  // A sanitizer cannot run short of addresses.
  }
  rlimit before{};
  getrlimit(RLIMIT_AS, &before);
  const rlimit scarce{pages * static_cast<rlim_t>(getpagesize()) + (64U << 20U), before.rlim_max};
  std::atomic<int> ran = 0;
  REQUIRE(setrlimit(RLIMIT_AS, &scarce) == 0);
  CHECK_THROWS_WITH(launch(1024, [&](auto&) { ++ran; }), contains("refused a thread for rank"));
  setrlimit(RLIMIT_AS, &before);
  CHECK(ran == 0);
}
