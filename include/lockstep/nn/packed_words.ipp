#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "lockstep/core/inline.hpp"
#include "lockstep/core/storage.hpp"
#include "lockstep/kernels/convert.hpp"
#include "lockstep/nn/packed_words.hpp"

namespace lockstep::detail {

/// Calls `visit(rows, words, floats)` on runs of `all` rows, with space for both forms of them.
inline void for_each_run_of_rows(const Packing& packing, Range all,
                                 FunctionRef<Range, std::uint8_t*, float*> visit) {
  const std::size_t most = std::min(all.size(), ceil_div(std::size_t{1} << 17U, packing.columns));
  const Scratch<std::uint8_t> words(most * packing.row_bytes());
  const Scratch<float> floats(most * packing.columns);
  for_each_window(all, most, [&](Range rows) { visit(rows, words.data(), floats.data()); });
}

LOCKSTEP_INLINE void pack_words(const Packing& packing, Range wanted,
                                FunctionRef<Range, float*> read, void* out) {
  const std::size_t length = packing.row_words();
  for_each_run_of_rows(packing, {wanted.begin / length, ceil_div(wanted.end, length)},
                       [&](Range rows, std::uint8_t* words, float* floats) {
                         read({rows.begin * packing.columns, rows.end * packing.columns}, floats);
                         packing.ops->pack_rows(packing, rows.size(), floats, words);
                         const Range made{rows.begin * length, rows.end * length};
                         const Range to = within(made, wanted);
                         std::memcpy(static_cast<std::byte*>(out) + 4 * to.begin,
                                     words + 4 * within(wanted, made).begin, 4 * to.size());
                       });
}

LOCKSTEP_INLINE void unpack_words(const Packing& packing, Range wanted,
                                  FunctionRef<Range, void*> read, DType dtype, void* out) {
  const std::size_t length = packing.columns;
  for_each_run_of_rows(
      packing, {wanted.begin / length, ceil_div(wanted.end, length)},
      [&](Range rows, std::uint8_t* words, float* floats) {
        read({rows.begin * packing.row_words(), rows.end * packing.row_words()}, words);
        for (std::size_t row = 0; row < rows.size(); ++row) {
          packing.ops->unpack_row({{packing.type, rows.size(), length}, words}, row,
                                  floats + row * length);
        }
        const Range made{rows.begin * length, rows.end * length};
        const Range to = within(made, wanted);
        convert(floats + within(wanted, made).begin, DType::float32,
                static_cast<std::byte*>(out) + to.begin * size_of(dtype), dtype, to.size());
      });
}

}  // namespace lockstep::detail
