#include "trainer/cli/flag_values.hpp"

namespace lockstep::trainer {

std::vector<Flag> rank_flags() {
  using namespace values;
  return {
      {"world", count(&Settings::world, 1, 1024), "Ranks; under MPI, mpirun decides (1)"},
      {"threads", count(&Settings::threads, 1, 1024),
       "Compute threads of each rank (the cores, shared among the machine's ranks)"},
      {"zero",
       choice<int>(&Settings::zero,
                   {{"0", 0}, {"1", 1}, {"2", 2}, {"3", 3}, {"auto", JobOptions::auto_zero}}),
       "The ZeRO stage; 0 is DDP, and auto the lowest that fits (0)"},
      {"pipeline", count(&Settings::pipeline, 1, 1024),
       "Pipeline stages, which divide the layers (1)"},
      {"tensor", count(&Settings::tensor, 1, 1024), "Ranks that share each layer (1)"},
      {"slices", count(&Settings::slices, 1, 1024),
       "The parts of a split layer, on which the bits depend (--tensor)"},
      {"shard-size", count(&Settings::shard_size, 1, 1024),
       "Shard over groups of this many ranks, and replicate across groups (all)"},
      {"backend", one_of(&Settings::backend, {"threads", "mpi"}), "(threads, or mpi under mpirun)"},
      {"recompute", on_or_off(&Settings::recompute), "Compute activations again in backward"},
      {"offload", name(&Settings::offload, "DIR"), "Keep training state on disk there"},
      {"memory", size(&Settings::memory, 1), "The budget of one process (what is available)"},
      {"bucket", size(&Settings::bucket, 1), "Gradients to reduce at a time (512KiB)"},
      {"no-overlap", on_or_off(&Settings::overlap, false), "Do not communicate while computing"},
      {"no-sync", on_or_off(&Settings::no_sync),
       "Reduce once a step; the bits then depend on --world"},
      {"timeout", real(&Settings::timeout, positive, "SECONDS"),
       "How long a rank waits for the others (600)"},
  };
}

}  // namespace lockstep::trainer
