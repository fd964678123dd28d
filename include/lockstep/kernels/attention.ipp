#pragma once

#include "lockstep/core/inline.hpp"
#include "lockstep/kernels/attention.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::vector<AttentionPart> attention_parts(const AttentionShape& shape,
                                                           std::size_t threads) {
  const std::size_t spare = shape.groups() % threads;
  const std::size_t cut = 7 * spare < 5 * threads ? spare : 0;
  const std::size_t whole = shape.groups() - cut;
  const Range blocks{0, shape.groups() == 0 ? 0 : shape.group_blocks()};
  const Range keys{0, shape.keys};
  // A thread starts on a run of consecutive tasks, so the whole groups are dealt out among the
  // runs.
  std::vector<AttentionPart> pieces;
  for (std::size_t group = whole; group < shape.groups(); ++group) {
    const std::size_t most = ceil_div(2 * threads, cut);
    for_each_window(keys, round_up(ceil_div(shape.keys, 2 * most), widest_panel), [&](Range part) {
      pieces.push_back({.group = group, .blocks = blocks, .keys = part, .key_grad = true});
    });
    for_each_window(blocks, ceil_div(blocks.size(), most), [&](Range part) {
      pieces.push_back({.group = group, .blocks = part, .keys = keys, .query_grad = true});
    });
  }
  std::vector<AttentionPart> parts;
  for (std::size_t thread = 0; thread < threads; ++thread) {
    for (std::size_t group = thread; group < whole; group += threads) {
      parts.push_back({group, blocks, keys, true, true});
    }
    for (std::size_t piece = thread; piece < pieces.size(); piece += threads) {
      parts.push_back(pieces[piece]);
    }
  }
  return parts;
}

}  // namespace lockstep::detail
