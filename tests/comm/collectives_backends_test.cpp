#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numeric>
#include <span>
#include <vector>

#include "comm/ranks.hpp"
#include "lockstep/core/random.hpp"

using namespace lockstep;

namespace {

/// Empty, fewer than the ranks, small enough for a note, and too large for one.
constexpr std::array<std::size_t, 5> swept_counts{0, 1, 3, 70, 4099};
constexpr int odd_world = most_ranks > 4 ? 7 : 3;

/// Floats span many magnitudes, so that any other order of addition gives other bits.
template <class T>
std::vector<T> values_of_rank(int rank, std::size_t count) {
  const Random random = Random(count).fork(static_cast<std::uint64_t>(rank));
  std::vector<T> values(count);
  for (std::size_t index = 0; index < count; ++index) {
    if constexpr (std::is_integral_v<T>) {
      values[index] = static_cast<T>(static_cast<int>(random.below(61, index)) - 30);
    } else {
      const int exponent = static_cast<int>(random.below(16, index)) - 8;
      values[index] = static_cast<T>(std::ldexp(random.uniform(index) - 0.5, exponent));
    }
  }
  return values;
}

template <class T>
std::vector<T> reduced_by_hand(int world, std::size_t count, Op op) {
  using Wide = std::conditional_t<std::is_arithmetic_v<T>, T, float>;
  std::vector<Wide> total(count);
  for (int rank = 0; rank < world; ++rank) {
    const std::vector<T> values = values_of_rank<T>(rank, count);
    for (std::size_t index = 0; index < count; ++index) {
      const auto value = static_cast<Wide>(values[index]);
      Wide& sofar = total[index];
      sofar = rank == 0       ? value
              : op == Op::min ? std::min(sofar, value)
              : op == Op::max ? std::max(sofar, value)
                              : static_cast<Wide>(sofar + value);
    }
  }
  std::vector<T> result(count);
  for (std::size_t index = 0; index < count; ++index) {
    result[index] =
        static_cast<T>(op == Op::mean ? total[index] / static_cast<Wide>(world) : total[index]);
  }
  return result;
}

template <class T>
std::span<T> own_chunk(std::vector<T>& whole, const TestComm& comm) {
  const Range chunk = chunk_bounds(whole.size(), comm.size())[comm.rank()];
  return std::span{whole}.subspan(chunk.begin, chunk.size());
}

/// Adds a line to `wrong` unless the two have the same bits.
template <class T>
void expect_bits(std::span<T> got, std::span<T> expected, const char* what, std::string& wrong) {
  if (got.size() != expected.size() ||
      (!got.empty() && std::memcmp(got.data(), expected.data(), got.size_bytes()) != 0)) {
    wrong += detail::concat(what, " giving ", expected.size(), " elements\n");
  }
}

}  // namespace

TEMPLATE_TEST_CASE("every collective gives the bits of a loop over the ranks", "", float, double,
                   BFloat16, Float16, std::int32_t, std::int64_t, std::uint8_t) {
  using T = TestType;
  const int world = GENERATE(1, 2, odd_world, 4);
  CAPTURE(world);
  const auto mistakes = results_of(world, [&](TestComm& comm) {
    std::string wrong;
    for (const std::size_t count : swept_counts) {
      const std::vector<T> mine = values_of_rank<T>(comm.rank(), count);
      for (const Op op : {Op::sum, Op::mean, Op::min, Op::max}) {
        if (op == Op::mean && std::is_integral_v<T>) {
          continue;
        }
        std::vector<T> expected = reduced_by_hand<T>(world, count, op);
        std::vector<T> whole = mine;
        comm.all_reduce(std::span{whole}, op);
        expect_bits<T>(whole, expected, "all_reduce", wrong);

        std::vector<T> chunk(own_chunk(whole, comm).size());
        comm.reduce_scatter(std::span{mine}, std::span{chunk}, op);
        expect_bits<T>(chunk, own_chunk(expected, comm), "reduce_scatter", wrong);
        whole = mine;
        comm.all_gather(std::span{chunk}, std::span{whole});
        expect_bits<T>(whole, expected, "all_gather", wrong);

        whole = mine;
        comm.reduce_scatter(std::span{whole}, own_chunk(whole, comm), op);
        comm.all_gather(own_chunk(whole, comm), std::span{whole});
        expect_bits<T>(whole, expected, "both in place", wrong);
      }
      for (const int root : {0, world - 1}) {
        std::vector<T> values = mine;
        std::vector<T> expected = values_of_rank<T>(root, count);
        comm.broadcast(std::span{values}, root);
        expect_bits<T>(values, expected, "broadcast", wrong);
      }
    }
    return wrong;
  });
  CHECK(mistakes == std::vector<std::string>(world));
}

TEST_CASE("buffers of many megabytes are reduced and broadcast whole") {
  constexpr std::size_t count = 1'000'003;
  const auto mistakes = results_of(3, [](TestComm& comm) {
    std::vector<std::int64_t> values(count);
    std::iota(values.begin(), values.end(), comm.rank());
    comm.all_reduce(std::span{values});
    if (comm.rank() != 1) {
      std::fill(values.begin(), values.end(), 0);
    }
    comm.broadcast(std::span{values}, 1);
    std::vector<std::size_t> wrong;
    for (std::size_t index = 0; index < count && wrong.size() < 5; ++index) {
      if (values[index] != static_cast<std::int64_t>(3 * index + 3)) {
        wrong.push_back(index);
      }
    }
    return wrong;
  });
  CHECK(mistakes == std::vector<std::vector<std::size_t>>(3));
}

TEST_CASE("a sum is taken from rank 0 upwards") {
  // In float32, 1e8 + 1 is 1e8. Only ((1e8 + 1) - 1e8) + 2 gives 2.
  const auto sums = results_of(4, [](TestComm& comm) {
    std::array value{std::array{1e8F, 1.0F, -1e8F, 2.0F}.at(comm.rank())};
    comm.all_reduce(std::span{value});
    return std::vector{value[0]};
  });
  CHECK(sums == std::vector(4, std::vector{2.0F}));
}

TEST_CASE("a float16 mean does not overflow on the way") {
  const auto means = results_of(2, [](TestComm& comm) {
    std::array value{Float16(60000.0F)};
    comm.all_reduce(std::span{value}, Op::mean);
    return std::vector{static_cast<float>(value[0])};
  });
  CHECK(means == std::vector(2, std::vector{60000.0F}));
}

TEST_CASE("min and max keep a NaN from any rank") {
  const Op op = GENERATE(Op::min, Op::max);
  const auto results = results_of(3, [&](TestComm& comm) {
    std::vector<float> values(99, 1);
    for (std::size_t index = comm.rank(); index < values.size(); index += 3) {
      values[index] = std::numeric_limits<float>::quiet_NaN();
    }
    comm.all_reduce(std::span{values}, op);
    return values;
  });
  for (const auto& values : results) {
    CHECK(std::count_if(values.begin(), values.end(), [](float x) { return std::isnan(x); }) == 99);
  }
}

TEST_CASE("an integer sum wraps around") {
  const auto sums = results_of(2, [](TestComm& comm) {
    std::vector<std::int32_t> values{INT32_MAX};
    comm.all_reduce(std::span{values});
    return values;
  });
  CHECK(sums == std::vector(2, std::vector<std::int32_t>{-2}));
}

TEST_CASE("bytes_sent counts what a ring would send") {
  // Ten floats on four ranks are chunks of 12, 12, 8 and 8 bytes.
  const auto counts = results_of(4, [](TestComm& comm) {
    std::vector<float> values(10);
    std::vector<std::size_t> sent;
    auto record = [&, before = std::size_t{0}]() mutable {
      sent.push_back(comm.bytes_sent() - std::exchange(before, comm.bytes_sent()));
    };
    comm.reduce_scatter(std::span{values}, own_chunk(values, comm));
    record();
    comm.all_gather(own_chunk(values, comm), std::span{values});
    record();
    comm.all_reduce(std::span{values});
    record();
    comm.broadcast(std::span{values}, 3);
    record();
    std::array<std::int64_t, 2> figures{};
    std::string text = "news";
    comm.barrier();
    comm.group().all_reduce_control(figures, Op::sum, "figures");
    comm.group().broadcast_control(text, 0, "text");
    record();
    return sent;
  });
  CHECK(counts[0] == std::vector<std::size_t>{28, 36, 64, 0, 0});
  CHECK(counts[3] == std::vector<std::size_t>{32, 24, 56, 120, 0});
}

TEST_CASE("non-blocking collectives take effect in program order, and match blocking ones") {
  const auto results = results_of(3, [](TestComm& comm) {
    std::vector<double> values(3000, comm.rank() + 1);
    if (comm.rank() == 1) {
      comm.broadcast(std::span{values}, 2);
      comm.all_reduce(std::span{values});
      comm.reduce_scatter(std::span{values}, own_chunk(values, comm));
      comm.all_gather(own_chunk(values, comm), std::span{values});
      comm.barrier();
      comm.all_reduce(std::span{values});
      return values;
    }
    std::array requests{
        comm.broadcast_async(std::span{values}, 2), comm.all_reduce_async(std::span{values}),
        comm.reduce_scatter_async(std::span{values}, own_chunk(values, comm)),
        comm.all_gather_async(own_chunk(values, comm), std::span{values}), comm.barrier_async()};
    comm.all_reduce(std::span{values});
    requests[0].wait();
    requests[0].wait();
    return values;
  });
  CHECK(results == std::vector(3, std::vector<double>(3000, 3 * 3 * 3 * 3)));
}

TEST_CASE("a request waits when it is destroyed or replaced") {
  const auto results = results_of(2, [](TestComm& comm) {
    std::array first{1};
    std::array second{10};
    std::vector<int> seen;
    {
      Request request = comm.all_reduce_async(std::span{first});
      request = comm.all_reduce_async(std::span{second});
      seen.push_back(first[0]);
    }
    seen.push_back(second[0]);
    return seen;
  });
  CHECK(results == std::vector(2, std::vector{2, 20}));
}

TEST_CASE("each rank starts with the launcher's seed, fresh counters and its own micro-batch") {
  const detail::Override saved(detail::context().random, {.seed = 42, .parameters = 5, .step = 6});
  const auto states = results_of(3, [](TestComm& comm) {
    const detail::Context state = detail::context();
    manual_seed(7);
    return std::vector<std::uint64_t>{state.random.seed, state.random.parameters, state.random.step,
                                      state.micro_batch, static_cast<std::uint64_t>(comm.size())};
  });
  CHECK(states[0] == std::vector<std::uint64_t>{42, 0, 0, 0, 3});
  CHECK(states[2] == std::vector<std::uint64_t>{42, 0, 0, 2, 3});
  CHECK(detail::context().random.seed == 42);
}
