#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "lockstep/autograd/ops/attention.hpp"

namespace lockstep::detail {

class TokenTree;

/// Attention in which a query sees its own token and that token's ancestors, or only the last
/// `window` of those. The `operands` are those of either `causal_attention`. The keys and values
/// have a row for each token of the `tree`, and the queries for each of its queries.
Tensor tree_attention(const std::vector<Tensor>& operands,
                      const std::shared_ptr<const TokenTree>& tree, const AttentionOptions& options,
                      std::size_t window);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/ops/tree_attention.ipp"
#endif
