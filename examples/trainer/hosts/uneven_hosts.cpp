#include "trainer/hosts/uneven_hosts.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <vector>

#include "lockstep/dist/islands/deal.hpp"
#include "lockstep/nn/layers.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {
namespace {

/// What a typical GEMM takes on each host, with all its threads.
std::vector<double> time_hosts(Matmul matmul, Ranks& ranks) {
  using Clock = std::chrono::steady_clock;
  Linear layer(512, 512);
  set_matmul(layer, matmul);
  const Tensor input = Tensor::full({256, 512}, 1);
  const NoGrad no_grad;
  layer(input);
  ranks.barrier();
  const Clock::time_point start = Clock::now();
  std::int64_t calls = 0;
  for (; calls == 0 || Clock::now() - start < std::chrono::milliseconds(200); ++calls) {
    layer(input);
  }
  std::vector<std::int64_t> nanoseconds(static_cast<std::size_t>(ranks.size()));
  nanoseconds[static_cast<std::size_t>(ranks.rank())] =
      std::chrono::nanoseconds(Clock::now() - start).count() / calls;
  ranks.group().all_reduce_control(nanoseconds, Op::max, "the hosts' speeds");
  return {nanoseconds.begin(), nanoseconds.end()};
}

}  // namespace

void suit_to_uneven_hosts(Job& job, Ranks& ranks) {
  Settings& settings = job.settings;
  const std::size_t hosts = settings.layout.world;
  if (hosts == 1 || settings.layout.data_parallel_ranks() != hosts || settings.layout.zero != 0 ||
      settings.layout.shard_size > 1 || settings.layout.expert_ranks > 1 ||
      settings.islands() > hosts) {
    return;
  }
  const std::vector<double> times = time_hosts(settings.build.matmul, ranks);
  const std::size_t parts = ceil_div(settings.batching.batch, settings.batching.micro_batch);
  // Islands keep a part of the sum, and a faster host a whole gradient for each that it takes.
  const std::size_t gradient = job.trainable * size_of(settings.build.dtype);
  const std::size_t most = settings.sharding.spare_memory / (gradient + 1);
  // Packed steps differ in their number of micro-batches, so no number of islands keeps the bits.
  const bool deals = settings.islands() == 0 && !settings.mixed() && !job.packs() &&
                     parts > hosts && parts <= detail::Policy::most_islands &&
                     detail::Deal(parts, hosts).quicker(times, std::vector(hosts, most));
  if (deals) {
    settings.sharding.islands = parts;
    settings.sharding.spare_memory -= gradient;
  }
  const auto [fastest, slowest] = std::minmax_element(times.begin(), times.end());
  if (const double ratio = *slowest / *fastest; ranks.rank() == 0 && (deals || ratio > 1.7)) {
    note("One host is ", std::round(10 * ratio) / 10, " times as fast as another",
         deals ? ", so it takes more of the micro-batches. That changes no bit"
               : concat(". For it to take more of the work, start with --islands ", 3 * hosts));
  }
}

}  // namespace lockstep::trainer
