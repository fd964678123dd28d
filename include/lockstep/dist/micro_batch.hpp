#pragma once

#include <cstddef>
#include <vector>

#include "lockstep/core/range.hpp"

namespace lockstep {

/// The samples `begin` up to, but without, `end` of a step's batch: one forward pass.
struct MicroBatch {
  std::size_t begin = 0;
  std::size_t end = 0;
  /// How many things its loss is the mean of, such as the tokens that are not ignored. A
  /// micro-batch of weight 0 is skipped.
  double weight = static_cast<double>(end - begin);

  std::size_t size() const { return end - begin; }
};

/// Cuts a batch into micro-batches of `micro_batch` samples, the last of which may be shorter.
inline std::vector<MicroBatch> split_batch(std::size_t batch, std::size_t micro_batch) {
  if (micro_batch == 0) {
    detail::fail("split_batch: the micro-batch size is 0, but must be at least 1");
  }
  std::vector<MicroBatch> parts;
  detail::for_each_window({0, batch}, std::min(micro_batch, batch), [&](Range part) {
    parts.push_back({part.begin, part.end});
  });
  return parts;
}

}  // namespace lockstep
