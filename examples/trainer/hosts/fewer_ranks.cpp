#include "trainer/hosts/fewer_ranks.hpp"

#include <numeric>

#include "trainer/system/console.hpp"

namespace lockstep::trainer {

Settings suited_to_remaining_hosts(Settings settings) {
  Layout& layout = settings.layout;
  if (layout.world >= settings.machine.hosts.size()) {
    return settings;
  }
  const auto lower = [](const char* flag, std::size_t& value, std::size_t ranks) {
    if (value != 0 && ranks % value != 0) {
      const std::size_t fitting = std::gcd(value, ranks);
      note(flag, ' ', value, " does not suit the processes that are left, so it is ", fitting,
           " for now");
      value = fitting;
    }
  };
  if (layout.tensor > 1) {
    layout.slices = layout.slice_count();
  }
  lower("--tensor", layout.tensor, layout.world);
  lower("--pipeline", layout.pipeline, layout.world / layout.tensor);
  lower("--shard-size", layout.shard_size, layout.data_parallel_ranks());
  lower("--expert-ranks", layout.expert_ranks, layout.data_parallel_ranks());
  return settings;
}

}  // namespace lockstep::trainer
