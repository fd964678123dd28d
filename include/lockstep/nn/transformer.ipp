#pragma once

#include <cmath>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/nn/transformer.hpp"

namespace lockstep {

namespace detail {

/// Third number `index` of the rows of `whole`, which may be undefined. It is a view and no copy,
/// so stage 3 still frees a weight between forward and backward.
inline Tensor third_of(const Tensor& whole, std::size_t index) {
  if (!whole.defined()) {
    return {};
  }
  Shape shape = whole.shape();
  shape[0] /= 3;
  const std::size_t first = index * element_count(shape);
  return record(Access::view(whole, first, std::move(shape)), {whole},
                [first](const Tensor& gradient, Gradients& inputs) {
                  const Tensor part = Access::view(accumulator(inputs, 0), first, gradient.shape());
                  add_tensors(part, gradient, part);
                });
}

}  // namespace detail

LOCKSTEP_INLINE MultiheadAttention::MultiheadAttention(std::size_t embed_dim, std::size_t num_heads,
                                                       const Options& options)
    : in_proj_weight(
          add_projection("in_proj_weight", 3 * embed_dim, embed_dim, packed(embed_dim, options))),
      q_proj_weight(
          add_projection("q_proj_weight", embed_dim, embed_dim, !in_proj_weight.defined())),
      k_proj_weight(add_projection("k_proj_weight", embed_dim,
                                   options.kdim != 0 ? options.kdim : embed_dim,
                                   !in_proj_weight.defined())),
      v_proj_weight(add_projection("v_proj_weight", embed_dim,
                                   options.vdim != 0 ? options.vdim : embed_dim,
                                   !in_proj_weight.defined())),
      in_proj_bias(add_parameter("in_proj_bias", zero_bias(3 * embed_dim, options))),
      out_proj(add_module<Linear>("out_proj", embed_dim, embed_dim, false)),
      heads_(num_heads),
      options_(options) {
  out_proj.bias = zero_bias(embed_dim, options);
  detail::checked_probability("dropout", options.dropout);
  if (embed_dim == 0 || num_heads == 0 || embed_dim % num_heads != 0) {
    detail::fail("MultiheadAttention: a width of ", embed_dim, " does not divide into ", num_heads,
                 " heads");
  }
}

LOCKSTEP_INLINE Tensor MultiheadAttention::operator()(const Tensor& query, const Tensor& key,
                                                      const Tensor& value,
                                                      const AttentionMasks& masks,
                                                      detail::Where where) {
  return call([this, query, key, value, masks] { return attend(query, key, value, masks); }, where);
}

LOCKSTEP_INLINE bool MultiheadAttention::packed(std::size_t width, const Options& options) {
  return (options.kdim == 0 || options.kdim == width) &&
         (options.vdim == 0 || options.vdim == width);
}

LOCKSTEP_INLINE Parameter MultiheadAttention::zero_bias(std::size_t size, const Options& options) {
  return options.bias ? Parameter({size}, Init::constant(0)) : Parameter();
}

LOCKSTEP_INLINE Parameter& MultiheadAttention::add_projection(std::string name, std::size_t out,
                                                              std::size_t in, bool wanted) {
  const double bound = std::sqrt(6 / static_cast<double>(out + in));
  return add_parameter(std::move(name),
                       wanted ? Parameter({out, in}, Init::uniform(-bound, bound)) : Parameter());
}

LOCKSTEP_INLINE Tensor MultiheadAttention::project(const Tensor& x, std::size_t index,
                                                   const Tensor& own_weight) const {
  if (x.shape().size() != 3) {
    detail::fail("MultiheadAttention: a sequence must be ",
                 options_.batch_first ? "[batch, time, width]" : "[time, batch, width]",
                 ", but its shape is ", detail::describe(x.shape()));
  }
  const Tensor weight = own_weight.defined() ? own_weight : detail::third_of(in_proj_weight, index);
  const Tensor bias = detail::third_of(in_proj_bias, index);
  return reordered(linear(x, weight, bias));
}

LOCKSTEP_INLINE Tensor MultiheadAttention::attend(const Tensor& query, const Tensor& key,
                                                  const Tensor& value,
                                                  const AttentionMasks& masks) {
  const Tensor q = project(query, 0, q_proj_weight);
  const Tensor k = project(key, 1, k_proj_weight);
  const Tensor v = project(value, 2, v_proj_weight);
  const AttentionOptions options{.heads = heads_, .dropout = training() ? options_.dropout : 0};
  return out_proj(reordered(attention(q, k, v, options, masks)));
}

LOCKSTEP_INLINE Tensor TransformerEncoderLayer::operator()(const Tensor& x,
                                                           const AttentionMasks& masks,
                                                           detail::Where where) {
  return call([this, x, masks] { return encode(x, masks); }, where);
}

LOCKSTEP_INLINE Tensor TransformerEncoderLayer::residual(
    const Tensor& x, LayerNorm& norm, const std::function<Tensor(const Tensor&)>& block) const {
  return options_.norm_first ? x + drop(block(norm(x))) : norm(x + drop(block(x)));
}

LOCKSTEP_INLINE Tensor TransformerEncoderLayer::encode(const Tensor& input,
                                                       const AttentionMasks& masks) {
  const Tensor attended =
      residual(input, norm1, [&](const Tensor& x) { return self_attn(x, x, x, masks); });
  return residual(attended, norm2,
                  [&](const Tensor& x) { return linear2(drop(options_.activation(linear1(x)))); });
}

LOCKSTEP_INLINE TransformerEncoder::TransformerEncoder(std::size_t d_model, std::size_t nhead,
                                                       std::size_t num_layers,
                                                       const Options& options)
    : layers(add_module<ModuleList>("layers")) {
  for (std::size_t layer = 0; layer < num_layers; ++layer) {
    layers.add<TransformerEncoderLayer>(d_model, nhead, options);
  }
}

LOCKSTEP_INLINE Tensor TransformerEncoder::operator()(const Tensor& x, const AttentionMasks& masks,
                                                      detail::Where where) {
  return call([this, x, masks] { return encode(x, masks); }, where);
}

LOCKSTEP_INLINE Tensor TransformerEncoder::encode(Tensor x, const AttentionMasks& masks) const {
  for (Module& layer : layers) {
    auto* const masked = dynamic_cast<TransformerEncoderLayer*>(&layer);
    x = masked != nullptr ? (*masked)(x, masks) : layer(x);
  }
  return x;
}

}  // namespace lockstep
