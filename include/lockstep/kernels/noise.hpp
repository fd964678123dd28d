#pragma once

// Random numbers for dropout and initial weights. Element i depends only on the key and i, so any
// rank or thread can make any slice, and backward can make a mask again.

#include <cstddef>

#include "lockstep/core/pool.hpp"
#include "lockstep/core/random.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/core/unfused.hpp"
#include "lockstep/kernels/dispatch.hpp"

namespace lockstep::detail {

/// Zeroes the dropped elements and scales up the others. It is its own backward; `output` may be
/// `input`. The mask is the same for either `T`.
template <class T>
void apply_dropout(const DropoutMask& mask, std::size_t count, const T* input, T* output) {
  parallel_ranges("dropout", count, 2, [&](Range part) {
    kernels<T>().drop(mask.from(part.begin), part.size(), input + part.begin, output + part.begin);
  });
}

/// Writes the `elements` of an endless sequence to values[0], values[1], ...
template <class T>
void fill_drawn(const Distribution& distribution, Random key, Range elements, T* values) {
  parallel_ranges("draw", elements.size(), 6, [&](Range part) {
    kernels<T>().draw(distribution, key, {elements.begin + part.begin, elements.begin + part.end},
                      values + part.begin);
  });
}

template <class T>
void fill_normal(Random key, Range elements, double mean, double deviation, T* values) {
  fill_drawn({.normal = true, .scale = deviation, .shift = mean}, key, elements, values);
}

template <class T>
void fill_uniform(Random key, Range elements, double low, double high, T* values) {
  fill_drawn({.scale = unfused(high) - unfused(low), .shift = low}, key, elements, values);
}

}  // namespace lockstep::detail
