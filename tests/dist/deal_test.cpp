// Faster teams get more islands.

#include <chrono>
#include <thread>

#include "dist/islands.hpp"

namespace lockstep::testing {

using detail::Deal;
using Counts = std::vector<std::size_t>;

TEST_CASE("islands are dealt in waves, so that the waves have them in order") {
  const Deal deal({1, 3, 2});
  CHECK(deal.islands_of(0) == Counts{0});
  CHECK(deal.islands_of(1) == Counts{1, 3, 5});
  CHECK(deal.islands_of(2) == Counts{2, 4});
  CHECK(Deal(5, 3).quotas() == Counts{2, 2, 1});
}

TEST_CASE("a deal follows the speeds, within each team's limit, if that gains a tenth") {
  const auto quotas = [](std::size_t islands, const std::vector<double>& seconds,
                         const Counts& most) {
    const std::optional<Deal> deal = Deal(islands, 2).quicker(seconds, most);
    return deal ? deal->quotas() : Counts{};
  };
  CHECK(quotas(6, {2, 1}, {6, 6}) == Counts{2, 4});
  CHECK(quotas(12, {2, 1}, {12, 7}) == Counts{5, 7});
  CHECK(quotas(4, {1, 100}, {4, 4}) == Counts{3, 1});
  CHECK(quotas(6, {1.1, 1}, {6, 6}).empty());
  CHECK(quotas(6, {2, 1}, {1, 1}).empty());
}

TEST_CASE("a rank that is held up loses islands, if the other has memory to spare") {
  const std::size_t spare = GENERATE(0, 1 << 20);
  const auto seen = results_of(2, [&](TestComm& comm) {
    Weights model({0});
    ShardedOptimizer<SGD> optimizer(0, model, comm, {}, {.islands = 4, .spare_memory = spare});
    // The load of the machine may mislead one comparison, but not all of these.
    for (int step = 0; step < (spare == 0 ? 7 : 100) && islands_of(model).deal().quotas()[0] != 1;
         ++step) {
      accumulate(model, split_batch(4, 1), [&](const MicroBatch&) {
        std::this_thread::sleep_for(std::chrono::milliseconds(comm.rank() == 0 ? 60 : 0));
        return model(doubles({1}, {1}));
      });
    }
    return islands_of(model).deal().quotas();
  });
  CHECK(seen == std::vector(2, spare == 0 ? Counts{2, 2} : Counts{1, 3}));
}

}  // namespace lockstep::testing
