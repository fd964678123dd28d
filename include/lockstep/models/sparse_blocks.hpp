#pragma once

// Blocks whose MLP is a mixture of experts.

#include <cstddef>
#include <memory>

#include "lockstep/models/llama_parts.hpp"
#include "lockstep/nn/experts.hpp"
#include "lockstep/nn/side_loss.hpp"

namespace lockstep::detail::llama {

/// As in transformers, there is one balancing loss, of the experts' shares over all the layers. The
/// sum so far travels in further columns beside the hidden state, so it crosses a pipeline too.
class BalancedBlock : public Block {
 public:
  BalancedBlock(const DecoderParts& parts, std::size_t layer, const BlockChanges& changes,
                double balance, std::size_t sparse_layers)
      : Block(parts, layer, changes),
        width_(parts.width),
        is_last_(layer + 1 == parts.layers),
        balance_(balance),
        sparse_layers_(static_cast<double>(sparse_layers)) {}

  Tensor forward(const Tensor& stream, const TokenPlaces& places) override {
    Tensor shares = stream.size(2) > width_ ? slice(stream, 2, width_, stream.size(2)) : Tensor();
    const Tensor h = attended(slice(stream, 2, 0, width_), places);
    const Tensor rows = reshape(norm_2_(h), {h.numel() / width_, width_});
    Tensor branch;
    if (auto* const mixture = dynamic_cast<MixtureOfExperts*>(&mlp_)) {
      const Routing routing = mixture->route(rows);
      const Tensor own =
          reshape(routing.shares(), with_last(h.shape(), 2 * routing.logits.size(1)));
      shares = shares.defined() ? shares + own : own;
      branch = mixture->mix(rows, routing);
    } else {
      branch = mlp_(rows);
    }
    const Tensor x = h + scaled(reshape(branch, h.shape()));
    if (is_last_ && training()) {
      const Tensor all = reshape(shares, {rows.size(0), shares.size(2)});
      add_side_loss(balance_loss(all / sparse_layers_) * balance_);
    }
    return is_last_ || !shares.defined() ? x : lockstep::concat({x, shares}, 2);
  }

 private:
  std::size_t width_;
  bool is_last_;
  double balance_;
  double sparse_layers_;
};

/// Makes the blocks of a model in which so many layers have experts.
inline void use_sparse_blocks(DecoderParts& parts, const BlockChanges& changes, double balance,
                              std::size_t sparse_layers) {
  const bool balances = balance != 0 && sparse_layers != 0;
  parts.skips_uncounted = !balances;
  parts.block = [=](const DecoderParts& from, std::size_t layer) {
    return balances ? std::make_shared<BalancedBlock>(from, layer, changes, balance, sparse_layers)
                    : std::make_shared<Block>(from, layer, changes);
  };
}

}  // namespace lockstep::detail::llama
