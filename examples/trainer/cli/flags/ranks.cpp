#include "trainer/cli/flag_values.hpp"

namespace lockstep::trainer {

std::vector<Flag> rank_flags(Settings& into) {
  using namespace values;
  return {
      {"world", count(into.layout.world, 1, 1024), "Ranks; under MPI, mpirun decides (1)"},
      {"hosts", host_names(into.machine.hosts),
       "Start a process on each through mpirun, and go on when one is lost. The first is this "
       "machine, and a name may repeat"},
      {"threads", count(into.machine.threads, 1, 1024),
       "Compute threads of each rank (the cores, shared among the machine's ranks)"},
      {"zero",
       choice(into.layout.zero, {"0", "1", "2", "3", "auto"},
              std::vector{0, 1, 2, 3, Layout::auto_zero}),
       "The ZeRO stage; 0 is DDP, and auto the lowest that fits (0)"},
      {"pipeline", count(into.layout.pipeline, 1, 1024),
       "Pipeline stages, which divide the layers (1)"},
      {"tensor", count(into.layout.tensor, 1, 1024), "Ranks that share each layer (1)"},
      {"slices", count(into.layout.slices, 1, 1024),
       "The parts of a split layer, on which the bits depend (--tensor)"},
      {"expert-ranks", count(into.layout.expert_ranks, 1, 1024),
       "Data-parallel ranks that divide each layer's experts (1)"},
      {"shard-size", count(into.layout.shard_size, 1, 1024),
       "Shard over groups of this many ranks, and replicate across groups (all)"},
      {"backend", one_of(into.machine.backend, {"threads", "mpi"}),
       "(threads, or mpi under mpirun)"},
      {"recompute", on_or_off(into.build.recompute), "Compute activations again in backward"},
      {"offload", name(into.sharding.offload, "DIR"), "Keep training state on disk there"},
      {"memory", size(into.machine.memory, 1), "The budget of one process (what is available)"},
      {"bucket", size(into.sharding.bucket_bytes, 1), "Gradients to reduce at a time (512KiB)"},
      {"no-overlap", on_or_off(into.sharding.overlap, Overlap::off, Overlap::automatic),
       "Do not communicate while computing"},
      {"islands", count(into.sharding.islands, 1, 1024),
       "Parts of a step that are each summed before any is sent; the bits depend on them (none)"},
      {"sync-every", count(into.sync_every, 1, 1'000'000),
       "Steps that islands take on their own between outer steps, as in DiLoCo (1)"},
      {"compress", choice(into.sharding.compress, {"int8", "none"}, std::vector{true, false}),
       "What islands send (none)"},
      {"no-sync", on_or_off<decltype(into.sharding.no_sync)>(into.sharding.no_sync),
       "One island for each rank; the bits then depend on --world"},
      {"timeout", real(into.machine.timeout, positive, "SECONDS"),
       "How long a rank waits for the others (600)"},
  };
}

}  // namespace lockstep::trainer
