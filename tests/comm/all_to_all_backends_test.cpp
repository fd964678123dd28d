#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "comm/ranks.hpp"

namespace all_to_all_backends_test {

using namespace lockstep;

TEST_CASE("all_to_all gives each rank its part from every rank, whatever their sizes") {
  const auto count = [](int from, int to) {
    return static_cast<std::size_t>((from + 2 * to) % 3 * 9001);
  };
  for (const int world : {1, 2, 4}) {
    const auto right = results_of(world, [&](TestComm& comm) {
      std::vector<std::int32_t> from;
      std::vector<std::int32_t> expected;
      std::vector<std::size_t> sent;
      std::vector<std::size_t> received;
      for (int peer = 0; peer < world; ++peer) {
        from.insert(from.end(), sent.emplace_back(count(comm.rank(), peer)),
                    10 * comm.rank() + peer);
        expected.insert(expected.end(), received.emplace_back(count(peer, comm.rank())),
                        10 * peer + comm.rank());
      }
      std::vector<std::int32_t> to(expected.size());
      comm.all_to_all(std::span(from), sent, std::span(to), received);
      const std::size_t own = count(comm.rank(), comm.rank());
      return to == expected && comm.bytes_sent() == 4 * (from.size() - own) ? std::string("right")
                                                                            : "wrong";
    });
    CHECK(right == std::vector<std::string>(static_cast<std::size_t>(world), "right"));
  }
}

TEST_CASE("an all_to_all whose ranks disagree is an error on all of them") {
  const auto outcome = [](const std::vector<std::size_t>& received_by_second) {
    return outcome_of(2, [&](TestComm& comm) {
      const std::vector<std::size_t> even{1, 1};
      const std::vector<float> from(2);
      std::vector<float> to(comm.rank() == 0 ? 2 : 3);
      if (comm.rank() == 0 || !received_by_second.empty()) {
        comm.all_to_all(std::span(from), even, std::span(to),
                        comm.rank() == 0 ? even : received_by_second);
      }
      comm.barrier();
      return std::string();
    });
  };
  check_all_failed(outcome({}), {"all_to_all(float32)", "barrier"});
  check_all_failed(outcome({2, 1}), {"differs between its ends", "all_to_all"});
  check_all_failed(outcome({1, 1}), {"do not add up"});
  check_all_failed(outcome({1, 2}), {"sends itself 1"});
  check_all_failed(outcome({1, 1, 1}), {"3 counts for 2 ranks"});
}

}  // namespace all_to_all_backends_test
