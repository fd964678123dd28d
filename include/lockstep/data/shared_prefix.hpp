#pragma once

// Adds an example to a packed row, so that the tokens it begins with appear only once.

#include <cstddef>
#include <cstdint>
#include <vector>

#include "lockstep/data/packing.hpp"

namespace lockstep::detail {

struct SharedPrefix {
  std::vector<std::size_t> tokens;  ///< Where the row has the example's first tokens.
  std::size_t rest = 0;             ///< Where the others go: after all that lies under those.
};

/// A token has one target, which counts once. So sharing ends where both have a target.
inline SharedPrefix shared_prefix(const PackedRow& row, const PackedRow& example) {
  SharedPrefix shared;
  shared.tokens.reserve(example.inputs.size());
  for (std::size_t& token = shared.rest; token < row.inputs.size(); ++token) {
    const std::size_t next = shared.tokens.size();
    const auto position = static_cast<std::size_t>(row.positions[token]);
    if (position < next || next == example.inputs.size()) {
      break;
    }
    if (position == next && row.inputs[token] == example.inputs[next] &&
        (row.targets[token] == PackedRow::ignored || example.targets[next] == PackedRow::ignored)) {
      shared.tokens.push_back(token);
    }
  }
  return shared;
}

inline void add_example(PackedRow& row, const PackedRow& example, const SharedPrefix& shared) {
  for (std::size_t position = 0; position < shared.tokens.size(); ++position) {
    if (example.targets[position] != PackedRow::ignored) {
      row.targets[shared.tokens[position]] = example.targets[position];
      row.examples[shared.tokens[position]] = example.examples[position];
    }
  }
  for (const auto member :
       {&PackedRow::inputs, &PackedRow::targets, &PackedRow::positions, &PackedRow::examples}) {
    (row.*member)
        .insert((row.*member).begin() + static_cast<std::ptrdiff_t>(shared.rest),
                (example.*member).begin() + std::ssize(shared.tokens), (example.*member).end());
  }
}

}  // namespace lockstep::detail
