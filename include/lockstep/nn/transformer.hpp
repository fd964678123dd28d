#pragma once

// Attention between sequences, and the encoder built from it.

#include <cmath>
#include <cstddef>
#include <functional>
#include <string>
#include <utility>

#include "lockstep/autograd/ops.hpp"
#include "lockstep/autograd/ops/masked_attention.hpp"
#include "lockstep/nn/layers.hpp"

namespace lockstep {

struct MultiheadAttentionOptions {
  double dropout = 0;  ///< Of the attention weights.
  bool bias = true;
  std::size_t kdim = 0;      ///< The width of the keys. 0 means that of the queries.
  std::size_t vdim = 0;      ///< The same for the values.
  bool batch_first = false;  ///< Whether sequences are [batch, time, ...], or [time, batch, ...].
};

struct TransformerEncoderLayerOptions {
  std::size_t dim_feedforward = 2048;
  double dropout = 0.1;
  std::function<Tensor(const Tensor&)> activation = [](const Tensor& x) { return relu(x); };
  double layer_norm_eps = 1e-5;
  bool batch_first = false;
  bool norm_first =
      false;  ///< Whether each norm comes before its block, or after the residual sum.
};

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

/// Returns the output alone, and not the attention weights, which it never forms.
class MultiheadAttention : public Module {
 public:
  using Options = MultiheadAttentionOptions;

  MultiheadAttention(std::size_t embed_dim, std::size_t num_heads, const Options& options = {})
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
      detail::fail("MultiheadAttention: a width of ", embed_dim, " does not divide into ",
                   num_heads, " heads");
    }
  }

  /// Attention of `x` to itself.
  Tensor forward(const Tensor& x) override { return attend(x, x, x, {}); }

  using Module::operator();
  Tensor operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                    const AttentionMasks& masks = {}, detail::Where where = {}) {
    return call([this, query, key, value, masks] { return attend(query, key, value, masks); },
                where);
  }

  Parameter& in_proj_weight;  ///< [3 * embed_dim, embed_dim]; undefined if kdim or vdim differs.
  Parameter& q_proj_weight;   ///< This and the next two are defined only then.
  Parameter& k_proj_weight;
  Parameter& v_proj_weight;
  Parameter& in_proj_bias;
  Linear& out_proj;

 private:
  static bool packed(std::size_t width, const Options& options) {
    return (options.kdim == 0 || options.kdim == width) &&
           (options.vdim == 0 || options.vdim == width);
  }

  static Parameter zero_bias(std::size_t size, const Options& options) {
    return options.bias ? Parameter({size}, Init::constant(0)) : Parameter();
  }

  /// Xavier's uniform distribution.
  Parameter& add_projection(std::string name, std::size_t out, std::size_t in, bool wanted) {
    const double bound = std::sqrt(6 / static_cast<double>(out + in));
    return add_parameter(std::move(name),
                         wanted ? Parameter({out, in}, Init::uniform(-bound, bound)) : Parameter());
  }

  Tensor project(const Tensor& x, std::size_t index, const Tensor& own_weight) const {
    if (x.shape().size() != 3) {
      detail::fail("MultiheadAttention: a sequence must be ",
                   options_.batch_first ? "[batch, time, width]" : "[time, batch, width]",
                   ", but its shape is ", detail::describe(x.shape()));
    }
    const Tensor weight =
        own_weight.defined() ? own_weight : detail::third_of(in_proj_weight, index);
    const Tensor bias = detail::third_of(in_proj_bias, index);
    return reordered(linear(x, weight, bias));
  }

  Tensor reordered(const Tensor& x) const { return options_.batch_first ? x : transpose(x, 0, 1); }

  Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value,
                const AttentionMasks& masks) {
    const Tensor q = project(query, 0, q_proj_weight);
    const Tensor k = project(key, 1, k_proj_weight);
    const Tensor v = project(value, 2, v_proj_weight);
    const AttentionOptions options{.heads = heads_, .dropout = training() ? options_.dropout : 0};
    return out_proj(reordered(attention(q, k, v, options, masks)));
  }

  std::size_t heads_;
  Options options_;
};

/// Self-attention and a feed-forward block, each with a residual sum and a norm.
class TransformerEncoderLayer : public Module {
 public:
  using Options = TransformerEncoderLayerOptions;

  TransformerEncoderLayer(std::size_t d_model, std::size_t nhead, const Options& options = {})
      : self_attn(add_module<MultiheadAttention>(
            "self_attn", d_model, nhead,
            MultiheadAttentionOptions{.dropout = options.dropout,
                                      .batch_first = options.batch_first})),
        linear1(add_module<Linear>("linear1", d_model, options.dim_feedforward)),
        linear2(add_module<Linear>("linear2", options.dim_feedforward, d_model)),
        norm1(add_module<LayerNorm>("norm1", d_model, options.layer_norm_eps)),
        norm2(add_module<LayerNorm>("norm2", d_model, options.layer_norm_eps)),
        options_(options) {}

  Tensor forward(const Tensor& x) override { return encode(x, {}); }

  /// It hides `Module`'s, so that `layer(x, {})` has one meaning.
  Tensor operator()(const Tensor& x, const AttentionMasks& masks = {}, detail::Where where = {}) {
    return call([this, x, masks] { return encode(x, masks); }, where);
  }

  MultiheadAttention& self_attn;
  Linear& linear1;
  Linear& linear2;
  LayerNorm& norm1;
  LayerNorm& norm2;

 private:
  Tensor drop(const Tensor& x) const { return dropout(x, options_.dropout, training()); }

  Tensor residual(const Tensor& x, LayerNorm& norm,
                  const std::function<Tensor(const Tensor&)>& block) const {
    return options_.norm_first ? x + drop(block(norm(x))) : norm(x + drop(block(x)));
  }

  Tensor encode(const Tensor& input, const AttentionMasks& masks) {
    const Tensor attended =
        residual(input, norm1, [&](const Tensor& x) { return self_attn(x, x, x, masks); });
    return residual(attended, norm2, [&](const Tensor& x) {
      return linear2(drop(options_.activation(linear1(x))));
    });
  }

  Options options_;
};

/// `num_layers` encoder layers, each with first weights of its own.
class TransformerEncoder : public Module {
 public:
  using Options = TransformerEncoderLayerOptions;

  TransformerEncoder(std::size_t d_model, std::size_t nhead, std::size_t num_layers,
                     const Options& options = {})
      : layers(add_module<ModuleList>("layers")) {
    for (std::size_t layer = 0; layer < num_layers; ++layer) {
      layers.add<TransformerEncoderLayer>(d_model, nhead, options);
    }
  }

  Tensor forward(const Tensor& x) override { return encode(x, {}); }

  Tensor operator()(const Tensor& x, const AttentionMasks& masks = {}, detail::Where where = {}) {
    return call([this, x, masks] { return encode(x, masks); }, where);
  }

  ModuleList& layers;

 private:
  Tensor encode(Tensor x, const AttentionMasks& masks) const {
    for (Module& layer : layers) {
      auto* const masked = dynamic_cast<TransformerEncoderLayer*>(&layer);
      x = masked != nullptr ? (*masked)(x, masks) : layer(x);
    }
    return x;
  }
};

}  // namespace lockstep
