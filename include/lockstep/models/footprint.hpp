#pragma once

// Predicts a model's activation memory by following its ops on paper. The tests compare it with the
// ledger, so a change to what an op keeps must be made here too.

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "lockstep/models/gpt2_config.hpp"
#include "lockstep/models/llama_config.hpp"
#include "lockstep/nn/footprint.hpp"

namespace lockstep {
namespace detail {

/// What the memory of either architecture depends on.
struct TransformerSizes {
  std::size_t vocabulary = 0;
  std::size_t width = 0;
  std::size_t layers = 0;
  std::size_t heads = 0;
  std::size_t key_heads = 0;
  std::size_t head_size = 0;
  std::size_t inner = 0;
  std::size_t mlp_inputs = 1;  ///< The tensors of width `inner` that the MLP keeps.
  bool packed_qkv = false;     ///< Whether one projection makes the queries, keys and values.
  WeightLayout layout = WeightLayout::out_in;
  bool position_ids = false;
  bool residual_dropout = false;
};

template <class T>
class FootprintWalk {
 public:
  FootprintWalk(const TransformerSizes& sizes, const Workload& work)
      : sizes_(sizes), work_(work), tokens_(work.samples * work.context) {}

  Footprint footprint() const {
    const std::size_t ids =
        (tokens_ + (sizes_.position_ids ? work_.context : 0)) * sizeof(std::int32_t);
    const std::size_t block = attention_kept() + mlp_kept();
    const std::size_t earlier = ids + (sizes_.layers - 1) * (work_.recompute ? stream() : block);
    const std::size_t body = earlier + (work_.recompute ? stream() : block);
    // The last norm's input and output, and the targets.
    const std::size_t before_head = body + 2 * stream() + tokens_ * sizeof(std::int32_t);
    const HeadShape head{tokens_, sizes_.width, sizes_.vocabulary};
    return {.kept = before_head + head.kept_size<T>() * sizeof(T),
            .head = before_head + stream() + head_scratch_bytes<T>(head),
            .block = std::max(body + 3 * stream(),  // The last norm's backward.
                              earlier + stream() + std::max(mlp_peak(), attention_peak())),
            .freed = work_.recompute ? stream() : block};
  }

 private:
  std::size_t rows(std::size_t width) const { return tokens_ * width * sizeof(T); }
  /// The residual stream, or its gradient.
  std::size_t stream() const { return rows(sizes_.width); }
  std::size_t query_width() const { return sizes_.heads * sizes_.head_size; }
  std::size_t qkv() const { return rows(query_width() + 2 * sizes_.key_heads * sizes_.head_size); }
  /// Dropout cannot overwrite a gradient that the residual path shares.
  std::size_t dropped() const { return sizes_.residual_dropout ? stream() : 0; }

  // Each half of a block keeps its norm's input and output.
  std::size_t attention_kept() const {
    return 2 * stream() + qkv() + rows(query_width()) + rows(sizes_.heads);
  }
  std::size_t mlp_kept() const { return 2 * stream() + sizes_.mlp_inputs * rows(sizes_.inner); }

  std::size_t weight_scratch(std::size_t in, std::size_t out) const {
    return sizes_.layout == WeightLayout::out_in ? gemm_scratch_bytes<T>(out, in, tokens_, true)
                                                 : gemm_scratch_bytes<T>(in, out, tokens_, true);
  }

  /// What the backward of a linear map takes: first for its weight, then for its input.
  std::size_t linear_backward(std::size_t in, std::size_t out) const {
    return std::max(weight_scratch(in, out),
                    rows(in) + gemm_scratch_bytes<T>(tokens_, in, out, false));
  }

  /// The same for a map whose input already has a gradient, from another map that reads it.
  std::size_t later_backward(std::size_t in, std::size_t out) const {
    return std::max(rows(in) + weight_scratch(in, out), linear_backward(in, out));
  }

  std::size_t mlp_peak() const {
    const std::size_t width = sizes_.width;
    const std::size_t inner = sizes_.inner;
    const std::size_t replay =
        stream() +
        std::max(stream(), rows(inner) + gemm_scratch_bytes<T>(tokens_, width, inner, false));
    const std::size_t down = dropped() + std::max(linear_backward(inner, width),
                                                  rows(inner) + weight_scratch(inner, width));
    // From here on, gradients have taken the place of the MLP's inputs.
    const std::size_t up =
        mlp_kept() + std::max({work_.recompute ? replay : 0, down, linear_backward(width, inner)});
    const std::size_t gate = mlp_kept() - rows(inner) + later_backward(width, inner);
    return attention_kept() + std::max(up, sizes_.mlp_inputs == 2 ? gate : 0);
  }

  std::size_t attention_peak() const {
    const std::size_t scratch =
        attention_scratch_bytes<T>({work_.samples, work_.context, work_.context, sizes_.heads,
                                    sizes_.key_heads, sizes_.head_size});
    const std::size_t output = dropped() + linear_backward(query_width(), sizes_.width);
    const std::size_t mixing = rows(query_width()) + qkv() + scratch;
    return std::max(attention_kept() + std::max(output, mixing), 2 * stream() + projections_peak());
  }

  /// Separate projections go back in the order v, k, q, and each frees its gradient.
  std::size_t projections_peak() const {
    const std::size_t width = sizes_.width;
    const std::size_t key_width = sizes_.key_heads * sizes_.head_size;
    if (sizes_.packed_qkv) {
      return qkv() + linear_backward(width, query_width() + 2 * key_width);
    }
    return std::max({qkv() + linear_backward(width, key_width),
                     rows(query_width() + key_width) + later_backward(width, key_width),
                     rows(query_width()) + later_backward(width, query_width())});
  }

  TransformerSizes sizes_;
  Workload work_;
  std::size_t tokens_;
};

inline Footprint walk_footprint(const TransformerSizes& sizes, const Workload& work) {
  // Refuses a workload whose bytes would overflow.
  element_count({work.samples, work.context, sizes.layers, std::max(sizes.width, sizes.inner), 8});
  return dispatch(work.dtype,
                  [&]<class T>(T) { return FootprintWalk<T>(sizes, work).footprint(); });
}

}  // namespace detail

/// The activation memory of one micro-batch, for `plan`.
inline Footprint footprint(const GPT2Config& given, const Workload& work) {
  const GPT2Config config = detail::resolved(given);
  return detail::walk_footprint({.vocabulary = config.vocabulary,
                                 .width = config.width,
                                 .layers = config.layers,
                                 .heads = config.heads,
                                 .key_heads = config.heads,
                                 .head_size = config.width / config.heads,
                                 .inner = config.inner,
                                 .packed_qkv = true,
                                 .layout = detail::WeightLayout::in_out,
                                 .position_ids = true,
                                 .residual_dropout = config.residual_dropout > 0},
                                work);
}

inline Footprint footprint(const LlamaConfig& given, const Workload& work) {
  const LlamaConfig config = detail::resolved(given);
  return detail::walk_footprint({.vocabulary = config.vocabulary,
                                 .width = config.width,
                                 .layers = config.layers,
                                 .heads = config.heads,
                                 .key_heads = config.key_value_heads,
                                 .head_size = config.head_width,
                                 .inner = config.inner,
                                 .mlp_inputs = 2},
                                work);
}

}  // namespace lockstep
