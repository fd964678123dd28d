#include "lockstep/data/batches.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "data/samples.hpp"
#include "support/catch.hpp"

namespace batches_test {

using lockstep::BatchSampler;
using lockstep::Random;
using namespace samples;

TEST_CASE("unshuffled samples are consecutive windows, and start again after the last") {
  const BatchSampler sampler(counting(12), {.context = 3, .batch = 2, .shuffle = false});
  Ids inputs(6);
  Ids targets(6);
  sampler.fill(1, {0, 2}, inputs, targets);
  CHECK(inputs == Ids{6, 7, 8, 0, 1, 2});
  CHECK(targets == Ids{7, 8, 9, 1, 2, 3});
  CHECK(BatchSampler(counting(13), {.context = 3, .shuffle = false}).windows() == 4);
}

TEST_CASE("a step's samples do not depend on how they are divided") {
  const BatchSampler sampler(counting(500), {.context = 4, .batch = 7, .seed = 3});
  Ids whole(28);
  Ids targets(28);
  sampler.fill(17, {0, 7}, whole, targets);
  for (const std::size_t parts : {2, 3, 9}) {
    Ids joined;
    for (const lockstep::Range range : lockstep::chunk_bounds(7, parts)) {
      Ids inputs(4 * range.size());
      sampler.fill(17, range, inputs, std::span{targets}.first(inputs.size()));
      joined.insert(joined.end(), inputs.begin(), inputs.end());
    }
    CHECK(joined == whole);
  }
}

TEST_CASE("a shuffled epoch visits each of its windows once, and epochs reach every token") {
  for (const std::size_t size : {6, 7, 10, 11, 14, 15, 103}) {
    const BatchSampler sampler(counting(size), {.context = 5, .seed = size});
    std::set<std::size_t> starts;
    bool tiled = true;
    for (std::size_t epoch = 0; epoch < 200; ++epoch) {
      std::vector<std::size_t> order;
      order.reserve(sampler.windows());
      for (std::size_t index = 0; index < sampler.windows(); ++index) {
        order.push_back(sampler.position(epoch * sampler.windows() + index, 0));
      }
      std::sort(order.begin(), order.end());
      for (std::size_t index = 0; index < order.size(); ++index) {
        tiled = tiled && order[index] == order[0] + 5 * index;
      }
      starts.insert(order.begin(), order.end());
    }
    CHECK(tiled);
    CHECK(starts.size() == size - 5);
    CHECK(*starts.rbegin() == size - 6);
  }
}

TEST_CASE("each seed and each epoch has its own order") {
  const auto order = [](std::uint64_t seed, std::size_t epoch) {
    const BatchSampler sampler(counting(31), {.context = 1, .batch = 30, .seed = seed});
    std::vector<std::size_t> starts(30);
    for (std::size_t sample = 0; sample < 30; ++sample) {
      starts[sample] = sampler.position(epoch, sample);
    }
    return starts;
  };
  CHECK(std::set{order(0, 0), order(0, 1), order(1, 0), order(1, 1), order(0, 0)}.size() == 4);
}

TEST_CASE("shuffled_index is a permutation, and favours no pair of places") {
  for (const std::size_t count : {1, 2, 3, 4, 5, 16, 17, 1000}) {
    std::set<std::size_t> seen;
    for (std::size_t index = 0; index < count; ++index) {
      seen.insert(lockstep::shuffled_index(index, count, Random(count)));
    }
    CHECK(seen.size() == count);
    CHECK(*seen.rbegin() == count - 1);
  }
  std::map<std::pair<std::size_t, std::size_t>, double> pairs;
  for (std::uint64_t seed = 0; seed < 9000; ++seed) {
    ++pairs[{lockstep::shuffled_index(0, 10, Random(seed)),
             lockstep::shuffled_index(1, 10, Random(seed))}];
  }
  double chi_squared = 0;
  for (const auto& [pair, seen] : pairs) {
    chi_squared += (seen - 100) * (seen - 100) / 100;
  }
  CHECK(pairs.size() == 90);
  CHECK(chi_squared < 136);  // The 99.9th percentile for 89 degrees of freedom.
  CHECK_THROWS_WITH(lockstep::shuffled_index(3, 3, Random()), contains("index 3"));
}

TEST_CASE("the sampler refuses short data and wrong sizes, with the figures") {
  CHECK_THROWS_WITH(BatchSampler(counting(64), {.context = 64}),
                    contains("counting is too short: it has 64 tokens") && contains("least 65"));
  CHECK_THROWS_WITH(BatchSampler(counting(50).split(0.1).held_out, {.context = 8}),
                    contains("the held-out part of counting is too short"));
  CHECK_THROWS_WITH(BatchSampler(counting(9), {.context = 0}), contains("are 0 and 1"));
  const BatchSampler sampler(counting(9), {.context = 2, .batch = 2});
  Ids ids(2);
  CHECK_THROWS_WITH(sampler.fill(0, {2, 3}, ids, ids), contains("2 to 3 of a batch of 2"));
  CHECK_THROWS_WITH(sampler.fill(0, {0, 2}, ids, ids), contains("do not fit 2 inputs"));
}

}  // namespace batches_test
