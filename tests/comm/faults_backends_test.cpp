#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "comm/ranks.hpp"

using namespace lockstep;

namespace {

const char* const same_calls = "Every rank must make the same calls in the same order.";

void all_reduce_floats(TestComm& comm, std::size_t count, Op op = Op::sum) {
  std::vector<float> values(count);
  comm.all_reduce(std::span{values}, op);
}

std::string line_here(int line) {
  return "faults_backends_test.cpp:" + std::to_string(line);
}

}  // namespace

TEST_CASE("different collectives are named, with both call sites") {
  const int line = __LINE__;
  const auto outcome = outcome_of(3, [](TestComm& comm) {
    std::vector<float> values(1024);
    comm.barrier();
    if (comm.rank() == 2) {
      comm.broadcast(std::span{values});
    } else {
      comm.all_reduce(std::span{values});
    }
  });
  check_all_failed(
      outcome,
      {"collective 2 differs between ranks: ranks 0 and 1 called all_reduce(sum, 1024 x float32) "
       "at " +
       line_here(line + 7) + ", rank 2 called broadcast(root 0, 1024 x float32) at " +
       line_here(line + 5) + ". " + same_calls});
}

TEST_CASE("all_reduce with different sizes is named") {
  const std::size_t other = GENERATE(0, 9, 100'000);
  const auto outcome =
      outcome_of(4, [&](TestComm& comm) { all_reduce_floats(comm, comm.rank() == 0 ? other : 8); });
  check_all_failed(outcome,
                   {"rank 0 called all_reduce(sum, " + std::to_string(other) + " x float32)",
                    "ranks 1 to 3 called all_reduce(sum, 8 x float32)"});
}

TEST_CASE("broadcast with different sizes is named, and changes nothing") {
  const auto outcome = outcome_of(2, [](TestComm& comm) {
    std::vector<int> values(comm.rank() == 0 ? 5 : 6, comm.rank());
    try {
      comm.broadcast(std::span{values});
    } catch (const Error&) {
      return values;
    }
    return std::vector<int>();
  });
  check_all_failed(outcome, {"rank 0 called broadcast(root 0, 5 x int32)",
                             "rank 1 called broadcast(root 0, 6 x int32)"});
  CHECK(outcome.results[1] == std::vector(6, 1));
}

TEST_CASE("different roots are named") {
  const auto outcome = outcome_of(2, [](TestComm& comm) {
    std::array<std::byte, 4> bytes{};
    comm.broadcast(std::span{bytes}, comm.rank());
  });
  check_all_failed(outcome, {"rank 0 called broadcast(root 0, 4 x uint8)",
                             "rank 1 called broadcast(root 1, 4 x uint8)"});
}

TEST_CASE("different types of equal size are named") {
  const auto outcome = outcome_of(2, [](TestComm& comm) {
    std::vector<std::int32_t> integers(8);
    comm.rank() == 0 ? all_reduce_floats(comm, 8) : comm.all_reduce(std::span{integers});
  });
  check_all_failed(outcome, {"rank 0 called all_reduce(sum, 8 x float32)",
                             "rank 1 called all_reduce(sum, 8 x int32)"});
}

TEST_CASE("different reductions are named") {
  const auto outcome = outcome_of(4, [](TestComm& comm) {
    all_reduce_floats(comm, 5000, comm.rank() == 1 ? Op::mean : Op::sum);
  });
  check_all_failed(outcome, {"ranks 0, 2 and 3 called all_reduce(sum, 5000 x float32)",
                             "rank 1 called all_reduce(mean, 5000 x float32)"});
}

TEST_CASE("different chunks of the same whole are named") {
  const auto outcome = outcome_of(2, [](TestComm& comm) {
    std::vector<float> values(4);
    const std::size_t cut = comm.group().rank() + 1;
    const std::vector<Range> bounds{{0, cut}, {cut, 4}};
    const std::array parts{detail::Group::Gathered{values.data(), values.data(), bounds}};
    comm.group().all_gather(parts, DType::float32, "head");
  });
  check_all_failed(outcome, {"rank 0 called all_gather(4 x float32) for head",
                             "with the chunks [0, 1) [1, 4), rank 1", "chunks [0, 2) [2, 4)."});
}

TEST_CASE("a rank that throws keeps its exception, and the others learn its number and cause") {
  const bool others_go_on = GENERATE(true, false);
  const auto outcome = outcome_of(3, [&](TestComm& comm) {
    all_reduce_floats(comm, 5000);
    if (comm.rank() == 1) {
      throw std::runtime_error("the disk is full");
    }
    if (others_go_on) {
      all_reduce_floats(comm, 5000);
    }
  });
  check_all_failed(outcome, {"the disk is full"});
  CHECK(outcome.errors[1] == "the disk is full");
  if (others_go_on) {
    CHECK(outcome.errors[0] == "rank 1 failed: the disk is full");
    CHECK(outcome.errors[2] == "rank 1 failed: the disk is full");
  }
}

TEST_CASE("a rank that catches its own exception and goes to a barrier is named") {
  const auto outcome = outcome_of(3, [](TestComm& comm) {
    try {
      if (comm.rank() == 1) {
        throw std::runtime_error("a bad batch");
      }
      all_reduce_floats(comm, 64);
    } catch (const std::runtime_error&) {
      comm.barrier();
    }
  });
  check_all_failed(outcome, {"ranks 0 and 2 called all_reduce(sum, 64 x float32)",
                             "rank 1 called barrier()", same_calls});
}

TEST_CASE("a rank that takes an extra step is named") {
  const auto outcome = outcome_of(3, [](TestComm& comm) {
    for (int step = 0; step < (comm.rank() == 2 ? 4 : 3); ++step) {
      all_reduce_floats(comm, 5000);
    }
  });
  check_all_failed(outcome, {"collective 4 differs between ranks: ranks 0 and 1 returned early, "
                             "rank 2 called all_reduce(sum, 5000 x float32)"});
}

TEST_CASE("a call that only rank 0 makes is named by what it is for") {
  const auto outcome = outcome_of(3, [](TestComm& comm) {
    if (comm.rank() == 0) {
      comm.group().barrier("save_checkpoint");
    }
    comm.barrier();
  });
  check_all_failed(outcome, {"rank 0 called barrier() for save_checkpoint at ",
                             "ranks 1 and 2 called barrier() at ", same_calls});
}

TEST_CASE("different shapes or settings are named by their first differing line") {
  const std::string head = std::string(5000, '.') + "\nweight: 3 x 4\n";
  const auto outcome = outcome_of(4, [&](TestComm& comm) {
    const std::array<std::string, 4> tails{"bias: 3\nlast\n", "bias: 30\nlast\n", "",
                                           "bias: 3\nother\n"};
    comm.group().agree_on("the model", head);
    comm.group().agree_on("the model", head + tails.at(comm.rank()));
  });
  check_all_failed(outcome,
                   {"ranks disagree on the model at faults_backends_test.cpp:",
                    R"(ranks 0 and 3 had "bias: 3", rank 1 had "bias: 30", rank 2 had no more.)"});
}

TEST_CASE("without agreement checks, settings and labels may differ but sizes may not") {
  const auto outcome =
      outcome_of(2,
                 [](TestComm& comm) {
                   comm.group().agree_on("the optimizer", "lr = " + std::to_string(comm.rank()));
                   comm.group().barrier(comm.rank() == 0 ? "one" : "other");
                   all_reduce_floats(comm, 5000 + comm.group().rank());
                 },
                 {.check_agreement = false});
  check_all_failed(outcome, {"rank 1 called all_reduce(sum, 5001 x float32)"});
}

TEST_CASE("a timeout names the ranks that never arrived") {
  const std::size_t count = GENERATE(8, 100'000);
  const auto outcome = outcome_of(4,
                                  [&](TestComm& comm) {
                                    if (comm.rank() % 2 == 1) {
                                      std::this_thread::sleep_for(std::chrono::milliseconds(700));
                                    }
                                    all_reduce_floats(comm, count);
                                  },
                                  {.timeout = 0.3});
  check_all_failed(outcome, {"collective 1 timed out after 0.3 s", "called all_reduce(sum, ",
                             "ranks 1 and 3 never arrived", "raise CommOptions::timeout."});
}

TEST_CASE("a rank may work on after its last collective for longer than the timeout") {
  const auto outcome =
      outcome_of(2,
                 [](TestComm& comm) {
                   std::this_thread::sleep_for(std::chrono::milliseconds(100 * comm.rank()));
                 },
                 {.timeout = 0.01});
  CHECK(outcome.errors == std::vector<std::string>(2));
}

TEST_CASE("a group stays failed after an abort") {
  const auto outcome = outcome_of(3, [](TestComm& comm) {
    if (comm.rank() == 2) {
      comm.group().abort("the loss is not finite");
      comm.group().abort("a later cause");
    }
    std::string errors;
    for (int attempt = 0; attempt < 2; ++attempt) {
      try {
        comm.barrier();
      } catch (const Error& error) {
        errors += std::string(error.what()) + '\n';
      }
    }
    return errors;
  });
  const std::string message = "rank 2 failed: the loss is not finite";
  check_all_failed(outcome, {message});
  CHECK(outcome.results == std::vector(3, message + '\n' + message + '\n'));
}

TEST_CASE("a non-blocking collective's error comes from wait, or else from the next call") {
  const bool waits = GENERATE(true, false);
  const auto outcome = outcome_of(2, [&](TestComm& comm) {
    std::vector<float> values(comm.group().rank() + 1);
    Request request = comm.all_reduce_async(std::span{values});
    try {
      waits ? request.wait() : comm.barrier();
    } catch (const Error& error) {
      return std::string(error.what());
    }
    return std::string();
  });
  check_all_failed(outcome, {"rank 1 called all_reduce(sum, 2 x float32) at faults_backends_test"});
  CHECK(outcome.results == outcome.errors);
}

TEST_CASE("a task that throws ends every rank") {
  const auto outcome = outcome_of(2, [](TestComm& comm) {
    if (comm.rank() == 0) {
      const Request request = comm.group().submit([] { throw Error("no room"); });
    }
    comm.barrier();
  });
  check_all_failed(outcome, {"rank 0 failed: no room"});
}

TEST_CASE("a rank whose visit throws keeps its buffer until a slow peer has read it") {
  const auto outcome = outcome_of(2, [](TestComm& comm) {
    std::vector<int> values(100'000, 5);
    const std::vector<Range> bounds = chunk_bounds(values.size(), 2);
    int total = 0;
    const auto visit = [&](std::size_t, Range window, std::span<const void* const> copies) {
      if (comm.rank() == 0) {
        throw Error("no room");
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(total == 0 ? 50 : 0));
      for (const int value : std::span{static_cast<const int*>(copies[0]), window.size()}) {
        total += value;
      }
    };
    try {
      comm.group().exchange(std::array{detail::Group::ScatterInput{values.data(), bounds}},
                            DType::int32, 2, 65'536, visit, "gradients");
    } catch (const Error&) {
      std::fill(values.begin(), values.end(), 0);
    }
    return std::vector{total};
  });
  check_all_failed(outcome, {"rank 0 failed: no room"});
  CHECK(outcome.results[1] == std::vector{5 * 50'000});
}

TEST_CASE("an argument that cannot be right is named") {
  const auto errors = results_of(2, [](TestComm& comm) {
    std::vector<int> values(5);
    const std::span all{values};
    const std::size_t mine = comm.rank() == 0 ? 3 : 2;
    std::string text;
    const auto attempt = [&](const auto& call) {
      try {
        call();
      } catch (const Error& error) {
        text += std::string(error.what()) + '\n';
      }
    };
    attempt([&] { comm.broadcast(all, 2); });
    attempt([&] { comm.broadcast(all, -1); });
    attempt([&] { comm.all_reduce(all, Op::mean); });
    attempt([&] { comm.all_gather(all.first(1), all); });
    attempt([&] { comm.reduce_scatter(all, all.subspan(1, mine)); });
    return text;
  });
  CHECK_THAT(errors[1], contains("the root is 2, but the ranks are 0 to 1"));
  CHECK_THAT(errors[1], contains("the root is -1,"));
  CHECK_THAT(errors[1], contains("a mean of int32 values need not be whole"));
  CHECK_THAT(errors[1], contains("a chunk of 1 elements, but chunk_bounds(5, 2) gives it 2"));
  CHECK_THAT(errors[1], contains("does not start at its own place, element 3"));
}
