#pragma once

// Expert parallelism. With E expert ranks, the W data-parallel ranks are laid out as [E, R]:
//
//   - Each row is R peers, who own the same experts, and shard them as at stage 3.
//   - Each column has all the experts. Its ranks send each other tokens, by all-to-all.
//
// An owner keeps nothing between forward and backward. The token's own rank sends it again with its
// gradient, and the owner runs the expert again. So an idle rank, a pipeline with several passes in
// flight and recomputation all need only these two requests.
//
// The owner forms each source's gradient apart. Row by row, the peers add them to the sum, which is
// the order of the ranks and so of the micro-batches.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/dist/detail/shard_state.hpp"
#include "lockstep/nn/experts.hpp"

namespace lockstep::detail {

class ExpertExchange final : public ExpertRelay,
                             public CommandServer,
                             public std::enable_shared_from_this<ExpertExchange> {
 public:
  static std::shared_ptr<CommandServer> make(ShardState& model, std::size_t ranks);

  ExpertExchange(ShardState& model, std::size_t ranks);

  LOCKSTEP_INLINE Tensor mix(const Experts& layer, const Tensor& x,
                             const Routing& routing) override;
  LOCKSTEP_INLINE void run_command(const Command& command) override;

 private:
  /// A micro-batch's tokens for one layer, in the order of their experts.
  struct Request {
    std::size_t layer = 0;
    bool backward = false;
    std::vector<std::int64_t> counts{};  ///< By expert. Empty on an idle rank.
    /// [rows, width + 1]: a token and its weight. In backward its output's gradient follows.
    Tensor rows{};
    std::size_t usual_rows = 0;  ///< What a plan assumes of every rank.
  };

  /// What each data-parallel rank sends each expert. Last in each rank's row is whether it is busy.
  struct Loads {
    std::vector<std::int64_t> counts;
    std::size_t experts;

    std::size_t of(std::size_t rank, std::size_t expert) const {
      return static_cast<std::size_t>(counts[rank * (experts + 1) + expert]);
    }
    std::size_t sum(std::size_t rank, Range some) const;
    bool is_busy(std::size_t rank) const { return of(rank, experts) != 0; }
  };

  /// Returns for each row its output, or in backward the gradients of the token and the weight.
  Tensor ask(const Request& request);
  Tensor exchange(const Request& request);
  Loads share_loads(const Request& request);

  /// Runs this rank's experts on `rows`, which are in the order of their sources.
  Tensor serve(const Request& request, const Loads& loads, const Tensor& rows);
  Tensor run_backward(const Expert& expert, const Tensor& rows);

  void unshard(Unit& unit);
  /// Adds the gradients that the peers have formed for the sources in this row of the ranks.
  void reduce(Unit& unit, std::size_t row);

  /// The data-parallel rank in this rank's column and that row.
  std::size_t source(std::size_t row) const { return row * peers_.size() + peers_.rank(); }

  ShardState& model_;
  Group& column_;
  Group& peers_;
  std::vector<Experts*> layers_;  // Those of this pipeline stage.
  Parameter anchor_;              // Gives a history to what has its gradient on another rank.
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/parallel/detail/expert_exchange.ipp"
#endif
