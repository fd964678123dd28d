#pragma once

// Sequences that share their beginnings, laid out as a tree in depth-first order. A token's depth
// is its position in its sequences, and its parent is the latest token of one depth less:
//
//   token      a b c d x y e        the sequences are  a b c d,  a b x y  and  e
//   position   0 1 2 3 2 3 0

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "lockstep/core/range.hpp"

namespace lockstep::detail {

class TokenTree {
 public:
  /// Queries of which each is the child of the one before. Their keys are the path from the root to
  /// the last of them, so a branch is plain causal attention with more keys than queries.
  struct Branch {
    Range queries;
    std::size_t last_token = 0;
    std::size_t keys = 0;
  };

  /// `positions` start at 0, and rise by at most 1. `queries` are the tokens that attend, in order.
  TokenTree(std::span<const std::int32_t> positions, std::span<const std::int32_t> queries) {
    std::vector<std::size_t> path;
    for (std::size_t token = 0; token < positions.size(); ++token) {
      path.resize(static_cast<std::size_t>(positions[token]));
      parents_.push_back(path.empty() ? token : path.back());
      path.push_back(token);
    }
    for (std::size_t query = 0; query < queries.size(); ++query) {
      const auto token = static_cast<std::size_t>(queries[query]);
      if (branches_.empty() || parents_[token] != branches_.back().last_token) {
        branches_.push_back({.queries = {query, query}});
      }
      Branch& branch = branches_.back();
      branch = {
          {branch.queries.begin, query + 1}, token, static_cast<std::size_t>(positions[token]) + 1};
      most_keys_ = std::max(most_keys_, branch.keys);
    }
  }

  const std::vector<Branch>& branches() const { return branches_; }
  std::size_t tokens() const { return parents_.size(); }
  std::size_t queries() const { return branches_.empty() ? 0 : branches_.back().queries.end; }
  std::size_t most_keys() const { return most_keys_; }

  /// Calls `visit(position, token)` for the keys of `branch` whose positions are in `wanted`.
  template <class Visit>
  void for_each_key(const Branch& branch, Range wanted, const Visit& visit) const {
    std::size_t token = branch.last_token;
    for (std::size_t end = branch.keys; end > wanted.begin; --end, token = parents_[token]) {
      if (end <= wanted.end) {
        visit(end - 1, token);
      }
    }
  }

 private:
  std::vector<std::size_t> parents_;  // A root is its own.
  std::vector<Branch> branches_;
  std::size_t most_keys_ = 0;
};

}  // namespace lockstep::detail
