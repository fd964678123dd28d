#pragma once

// Top-k routing (Shazeer et al., 2017). An expert has no capacity, so no token is dropped, and a
// token's result does not depend on its neighbours.

#include <cstddef>
#include <cstdint>
#include <vector>

#include "lockstep/nn/layers.hpp"

namespace lockstep::detail {

struct Routing {
  /// `scores` are [tokens, experts]. A tie goes to the lower index. The weights are the chosen
  /// experts' probabilities, among themselves if `normalize`, and otherwise among all.
  Routing(const Tensor& scores, std::size_t top_k, bool normalize);

  /// [tokens, 2 * experts]: each expert's probability, and then 1 for each that was chosen.
  Tensor shares() const;

  /// For each expert, its places in `chosen`.
  std::vector<std::vector<std::int32_t>> slots() const;

  Tensor logits;
  std::vector<std::int32_t> chosen;  ///< [tokens, top_k], the best first.
  Tensor weights;                    ///< [tokens, top_k]
};

/// The load-balancing loss of Switch Transformers (Fedus et al., 2021), from `Routing::shares`. It
/// is top_k if the load is even.
Tensor balance_loss(const Tensor& shares);

/// [tokens, width] to [tokens, experts]. It is no `Linear`, so that it is never rounded or adapted:
/// a small error here would choose other experts.
class Router : public Module {
 public:
  Router(std::size_t width, std::size_t experts, const Init& init)
      : weight_(add_parameter("weight", Parameter({experts, width}, init))) {}

  Tensor forward(const Tensor& x) override { return linear(x, weight_); }

 private:
  Parameter& weight_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/nn/routing.ipp"
#endif
