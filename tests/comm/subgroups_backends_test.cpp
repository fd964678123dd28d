#include <array>
#include <chrono>
#include <cstddef>
#include <future>
#include <numeric>
#include <optional>
#include <span>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

#include "comm/ranks.hpp"
#include "lockstep/comm/mesh.hpp"

using namespace lockstep;

namespace subgroups {

/// The ranks in `world` of the members of `group`, in its order.
std::vector<int> members_of(TestComm& group, const TestComm& world) {
  std::vector<int> members(group.size());
  const std::array mine{world.rank()};
  group.all_gather(std::span{mine}, std::span{members});
  return members;
}

int receive_one(TestComm& comm, int from) {
  int value = 0;
  comm.receive(std::span{&value, 1}, from);
  return value;
}

void send_one(TestComm& comm, int value, int to) {
  comm.send(std::span{&value, 1}, to);
}

TEST_CASE("split groups ranks by color and orders them by key") {
  const auto members = results_of(4, [](TestComm& comm) {
    TestComm group = comm.split(comm.rank() == 1 ? -7 : 5, -comm.rank());
    std::vector<int> seen = members_of(group, comm);
    TestComm inner = group.split(group.rank() / 2);
    std::vector<float> large(100'000, static_cast<float>(comm.rank()));
    inner.all_reduce_async(std::span{large}).wait();
    seen.push_back(static_cast<int>(large.back()));
    return seen;
  });
  CHECK(members == std::vector<std::vector<int>>{{3, 2, 0, 0}, {1, 1}, {3, 2, 0, 5}, {3, 2, 0, 5}});
}

TEST_CASE("a mesh gives each rank its group along each axis") {
  constexpr int world = most_ranks >= 16 ? 16 : 4;
  const auto groups = results_of(world, [](TestComm& comm) {
    Mesh mesh(comm, {.pipeline = 2, .tensor = world == 16 ? 2 : 1, .shard_size = 2});
    std::vector<int> all;
    for (TestComm* axis :
         {&mesh.tensor, &mesh.data, &mesh.pipeline, &mesh.shards, &mesh.replicas}) {
      const std::vector<int> members = members_of(*axis, comm);
      all.insert(all.end(), members.begin(), members.end());
    }
    return all;
  });
  CHECK(groups[world - 3] == (world == 16 ? std::vector{12, 13, 9, 11, 13, 15, 5, 13, 13, 15, 9, 13}
                                          : std::vector{1, 0, 1, 1, 3, 0, 1, 1}));
  check_all_failed(outcome_of(4, [](TestComm& comm) { Mesh(comm, {.pipeline = 3}); }),
                   {"4 ranks is not a multiple of 3 pipeline stages"});
  check_all_failed(outcome_of(2, [](TestComm& comm) { Mesh(comm, {.tensor = comm.rank() + 1}); }),
                   {"ranks disagree on the mesh", "tensor 2"});
}

TEST_CASE("messages arrive in the order sent, apart for each group, and are counted") {
  constexpr std::size_t count = 300'001;
  const auto seen = results_of(3, [](TestComm& comm) {
    TestComm reversed = comm.split(0, -comm.rank());
    const int next = (comm.rank() + 1) % 3;
    const int previous = (comm.rank() + 2) % 3;
    std::vector<int> large(count);
    std::iota(large.begin(), large.end(), comm.rank());
    comm.send(std::span{large}, next);
    comm.send(std::span{large}.first(0), next);
    send_one(comm, 10 + comm.rank(), next);
    send_one(reversed, 20 + comm.rank(), 2 - next);
    large.assign(count, -1);
    comm.barrier();
    const int on_reversed = receive_one(reversed, 2 - previous);
    comm.receive(std::span{large}, previous);
    comm.receive(std::span{large}.first(0), previous);
    std::vector<int> expected(count);
    std::iota(expected.begin(), expected.end(), previous);
    return std::vector{large == expected ? 1 : 0, receive_one(comm, previous), on_reversed,
                       static_cast<int>(comm.bytes_sent()),
                       static_cast<int>(reversed.bytes_sent())};
  });
  CHECK(seen[0] == std::vector{1, 12, 22, 4 * 300'003, 4});
  CHECK(seen[1] == std::vector{1, 10, 20, 4 * 300'003, 4});
  CHECK(seen[2] == std::vector{1, 11, 21, 4 * 300'003, 4});
}

TEST_CASE("a request outlives the handle of its group") {
  const auto sums = results_of(4, [](TestComm& comm) {
    std::vector values{comm.rank()};
    std::optional<TestComm> handle(std::in_place, comm.split(comm.rank() / 2).group());
    std::promise<void> replaced;
    const Request gate = comm.group().submit([&] { replaced.get_future().wait(); });
    Request request = handle->all_reduce_async(std::span{values});
    handle.emplace(comm.group());
    replaced.set_value();
    request.wait();
    return values;
  });
  CHECK(sums == std::vector<std::vector<int>>{{1}, {1}, {5}, {5}});
}

TEST_CASE("two threads of one rank that call at once fail every rank") {
  const auto outcome = outcome_of(2, [](TestComm& comm) {
    TestComm alone = comm.split(comm.rank());
    if (comm.rank() == 0) {
      auto other = std::async(std::launch::async, [&] { receive_one(comm, 1); });
      receive_one(comm, 1);
      other.get();
    }
    while (true) {  // It waits for nobody, so there is no deadlock to find.
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      alone.barrier();
    }
  });
  check_all_failed(outcome, {"a second thread called receive(", "one call at a time"});
}

TEST_CASE("a message of the wrong size, or one never received, fails every rank") {
  const auto sent_to = [](bool receives) {
    return outcome_of(3, [=](TestComm& comm) {
      std::vector<float> values(comm.rank() == 0 ? 100'000 : 5);
      if (comm.rank() == 0) {
        comm.send(std::span{values}, 1);
      } else if (comm.rank() == 1 && receives) {
        comm.receive(std::span{values}, 0);
      }
    });
  };
  check_all_failed(sent_to(true), {"rank 0 called send(100000 x float32 to rank 1) at",
                                   "rank 1 called receive(5 x float32 from rank 0) at"});
  check_all_failed(sent_to(false), {"rank 0 called send(", "rank 1 returned without receiving it"});
  check_all_failed(outcome_of(2, [](TestComm& comm) { send_one(comm, 0, 0); }),
                   {"the other end must be another rank"});
}

TEST_CASE("a cycle of waits fails every rank, and names each link") {
  check_all_failed(outcome_of(4, [](TestComm& comm) { receive_one(comm, (comm.rank() + 1) % 3); }),
                   {"deadlock", "waits for rank 0", "waits for rank 1", "waits for rank 2"});
  check_all_failed(
      outcome_of(3, [](TestComm& comm) { (void)(comm.rank() == 2 && receive_one(comm, 0) != 0); }),
      {"deadlock", "rank 0 returned early", "rank 2 called receive("});
  const auto crossed = outcome_of(3, [](TestComm& comm) {
    TestComm pair = comm.split(comm.rank() == 0 ? 0 : 1);
    (comm.rank() == 1 ? pair : comm).barrier();
    (comm.rank() == 1 ? comm : pair).barrier();
  });
  check_all_failed(crossed, {"deadlock", "rank 1 called barrier()", "rank 2 called barrier()"});
  const auto wrong_group = outcome_of(2, [](TestComm& comm) {
    TestComm reversed = comm.split(0, -comm.rank());
    comm.rank() == 0 ? send_one(reversed, 7, 0) : (void)receive_one(comm, 0);
  });
  check_all_failed(wrong_group,
                   {"deadlock", "another group or rank is waiting: rank 0 called send("});
}

TEST_CASE("a chain of waits on a slow rank is no deadlock, until it times out") {
  const auto relay = [](TestComm& comm) {
    if (comm.rank() == 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(500));
    }
    const int value = comm.rank() == 0 ? 7 : receive_one(comm, comm.rank() - 1);
    if (comm.rank() + 1 < comm.size()) {
      send_one(comm, value + 1, comm.rank() + 1);
    }
    return std::vector{value};
  };
  CHECK(results_of(4, relay) == std::vector<std::vector<int>>{{7}, {8}, {9}, {10}});
  check_all_failed(outcome_of(2, relay, {.timeout = 0.1}),
                   {"a receive timed out", "rank 0 sent nothing", "raise CommOptions::timeout."});
}

TEST_CASE("a failure in one group ends the others, and names ranks of the job") {
  const auto with_fault = [](bool throws) {
    return outcome_of(4, [=](TestComm& comm) {
      TestComm half = comm.split(comm.rank() / 2);
      std::vector<float> values(comm.rank() == 3 ? 2 : 50'000);
      if (throws && comm.rank() == 3) {
        throw std::runtime_error("the disk is full");
      }
      while (true) {
        half.all_reduce(std::span{values});
      }
    });
  };
  check_all_failed(with_fault(true), {"the disk is full"});
  check_all_failed(with_fault(false),
                   {"rank 2 called all_reduce(sum, 50000", "rank 3 called all_reduce(sum, 2"});
}

TEST_CASE("a rank that waits in vain in one group names the failure of another") {
  const auto outcome =
      outcome_of(3,
                 [](TestComm& comm) {
                   TestComm pair = comm.split(comm.rank() / 2);
                   const std::array naps{0, 800, 50};
                   std::this_thread::sleep_for(std::chrono::milliseconds(naps.at(comm.rank())));
                   if (comm.rank() == 2) {
                     throw std::runtime_error("the disk is full");
                   }
                   pair.barrier();
                 },
                 {.timeout = 0.5});
  check_all_failed(outcome, {"the disk is full"});
}

}  // namespace subgroups
