#pragma once

// Attention between sequences, and the encoder built from it.

#include <cstddef>
#include <functional>
#include <string>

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

/// Returns the output alone, and not the attention weights, which it never forms.
class MultiheadAttention : public Module {
 public:
  using Options = MultiheadAttentionOptions;

  MultiheadAttention(std::size_t embed_dim, std::size_t num_heads, const Options& options = {});

  /// Attention of `x` to itself.
  Tensor forward(const Tensor& x) override { return attend(x, x, x, {}); }

  using Module::operator();
  Tensor operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                    const AttentionMasks& masks = {}, detail::Where where = {});

  Parameter& in_proj_weight;  ///< [3 * embed_dim, embed_dim]; undefined if kdim or vdim differs.
  Parameter& q_proj_weight;   ///< This and the next two are defined only then.
  Parameter& k_proj_weight;
  Parameter& v_proj_weight;
  Parameter& in_proj_bias;
  Linear& out_proj;

 private:
  static bool packed(std::size_t width, const Options& options);
  static Parameter zero_bias(std::size_t size, const Options& options);

  /// Xavier's uniform distribution.
  Parameter& add_projection(std::string name, std::size_t out, std::size_t in, bool wanted);

  Tensor project(const Tensor& x, std::size_t index, const Tensor& own_weight) const;

  Tensor reordered(const Tensor& x) const { return options_.batch_first ? x : transpose(x, 0, 1); }

  Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value,
                const AttentionMasks& masks);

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
  Tensor operator()(const Tensor& x, const AttentionMasks& masks = {}, detail::Where where = {});

  MultiheadAttention& self_attn;
  Linear& linear1;
  Linear& linear2;
  LayerNorm& norm1;
  LayerNorm& norm2;

 private:
  Tensor drop(const Tensor& x) const { return dropout(x, options_.dropout, training()); }

  Tensor residual(const Tensor& x, LayerNorm& norm,
                  const std::function<Tensor(const Tensor&)>& block) const;
  Tensor encode(const Tensor& input, const AttentionMasks& masks);

  Options options_;
};

/// `num_layers` encoder layers, each with first weights of its own.
class TransformerEncoder : public Module {
 public:
  using Options = TransformerEncoderLayerOptions;

  TransformerEncoder(std::size_t d_model, std::size_t nhead, std::size_t num_layers,
                     const Options& options = {});

  Tensor forward(const Tensor& x) override { return encode(x, {}); }

  Tensor operator()(const Tensor& x, const AttentionMasks& masks = {}, detail::Where where = {});

  ModuleList& layers;

 private:
  Tensor encode(Tensor x, const AttentionMasks& masks) const;
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/nn/transformer.ipp"
#endif
