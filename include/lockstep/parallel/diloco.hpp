#pragma once

#include "lockstep/dist/zero.hpp"
#include "lockstep/parallel/detail/outer_loop.hpp"

namespace lockstep {

/// `ShardedOptimizer<Opt>` on `sharding.islands` copies of the weights, which meet only every
/// `outer.sync_every` steps. A step is `accumulate` and `step`. Between steps the model has the
/// weights of the last outer step. Call `finish` after the last step, and before you change the
/// weights yourself. Between two outer steps it averages the islands, so a run that then goes on
/// differs from one that did not call it.
template <class Opt>
class DiLoCo : public ShardedOptimizer<Opt> {
 public:
  using Outer = DiLoCoOptions;

  DiLoCo(int stage, Module& model, const detail::MeshGroups& ranks,
         const typename Opt::Options& options, const ShardOptions& sharding,
         const DiLoCoOptions& outer = {}, detail::Where where = {})
      : ShardedOptimizer<Opt>(stage, model, ranks, options, sharding, where) {
    const detail::Caller caller(where);
    detail::OuterLoop::install(*this, outer);
  }
};

}  // namespace lockstep
