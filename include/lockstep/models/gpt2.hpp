#pragma once

// GPT-2 (Radford et al., 2019). Its parameters have the names, shapes and layouts that transformers
// gives them, so a model file needs no mapping.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include "lockstep/core/entry_point.hpp"
#include "lockstep/models/gpt2_config.hpp"
#include "lockstep/models/language_model.hpp"

namespace lockstep {
namespace detail::gpt2 {

/// A linear layer whose weight is [in, out].
struct Projection : Linear {
  // The braces make the weight before the bias, which decides the random numbers that it gets.
  Projection(std::size_t in, std::size_t out, double deviation)
      : Linear{Parameter({in, out}, Init::normal(0, deviation)),
               Parameter({out}, Init::constant(0)), WeightLayout::in_out} {}
};

/// Each block adds to the residual stream twice. Starting those projections smaller keeps the
/// stream's variance from growing with depth.
inline double residual_deviation(const GPT2Config& config) {
  return config.init_deviation / std::sqrt(2 * static_cast<double>(config.layers));
}

class Attention : public Module {
 public:
  Attention(const GPT2Config& config, std::size_t layer) : config_(config), layer_(layer) {}

  void split(const TensorParallel& parallel) {
    ConfigCheck{"tensor parallelism"}.multiple("the heads", config_.heads, "the slices",
                                               parallel.slices());
    parallel_ = parallel;
    c_attn_.split_by_column(parallel, 3);
    c_proj_.split_by_row(parallel);
  }

  Tensor attend(const Tensor& x, KeyValueCache* cache, const Tensor& first_keys) {
    return call([this, x, cache, first_keys] {
      const Tensor y =
          parallel_.sum({x}, [&](std::size_t index, const std::vector<Tensor>& inputs) {
            return c_proj_[index](mix(c_attn_[index](inputs[0]), index, cache, first_keys));
          });
      return dropout(y, config_.residual_dropout, training());
    });
  }

 private:
  /// Attention among the heads of slice `index`.
  Tensor mix(const Tensor& qkv, std::size_t index, KeyValueCache* cache,
             const Tensor& first_keys) const {
    const std::size_t slices = parallel_.slices();
    const std::size_t width = config_.width / slices;
    const std::size_t head_size = config_.width / config_.heads;
    const double divisor =
        (config_.scale_attention ? std::sqrt(static_cast<double>(head_size)) : 1) *
        static_cast<double>(config_.scale_by_layer ? layer_ + 1 : 1);
    const AttentionOptions options{.heads = config_.heads / slices,
                                   .dropout = training() ? config_.attention_dropout : 0,
                                   .scale = 1 / divisor,
                                   .first_keys = first_keys};
    if (cache == nullptr) {
      return causal_attention(qkv, options);
    }
    const auto part = [&](std::size_t at) { return slice(qkv, 2, at * width, (at + 1) * width); };
    return cache->attend(layer_ * slices + index, part(0), part(1), part(2), options);
  }

  const GPT2Config& config_;
  std::size_t layer_;
  TensorParallel parallel_;
  LinearSlices c_attn_{
      add_module<Projection>("c_attn", config_.width, 3 * config_.width, config_.init_deviation)};
  LinearSlices c_proj_{
      add_module<Projection>("c_proj", config_.width, config_.width, residual_deviation(config_))};
};

class Mlp : public Module {
 public:
  explicit Mlp(const GPT2Config& config) : config_(config) {}

  void split(const TensorParallel& parallel) {
    parallel_ = parallel;
    c_fc_.split_by_column(parallel);
    c_proj_.split_by_row(parallel);
  }

  Tensor forward(const Tensor& x) override {
    const Tensor y = parallel_.sum({x}, [&](std::size_t index, const std::vector<Tensor>& inputs) {
      Linear& down = c_proj_[index];
      return down.call([&down, hidden = c_fc_[index](inputs[0]), form = config_.gelu] {
        return gelu_linear(hidden, form, down.operands());
      });
    });
    return dropout(y, config_.residual_dropout, training());
  }

 private:
  const GPT2Config& config_;
  TensorParallel parallel_;
  LinearSlices c_fc_{
      add_module<Projection>("c_fc", config_.width, config_.inner, config_.init_deviation)};
  LinearSlices c_proj_{
      add_module<Projection>("c_proj", config_.inner, config_.width, residual_deviation(config_))};
};

class Block : public Module {
 public:
  Block(const GPT2Config& config, std::size_t layer)
      : ln_1_(add_module<LayerNorm>("ln_1", config.width, config.epsilon)),
        attn_(add_module<Attention>("attn", config, layer)),
        ln_2_(add_module<LayerNorm>("ln_2", config.width, config.epsilon)),
        mlp_(add_module<Mlp>("mlp", config)) {}

  void split(const TensorParallel& parallel) {
    attn_.split(parallel);
    mlp_.split(parallel);
  }

  Tensor apply(const Tensor& x, KeyValueCache* cache, const Tensor& first_keys) {
    return call([this, x, cache, first_keys] {
      const Tensor mixed = x + attn_.attend(ln_1_(x), cache, first_keys);
      return mixed + mlp_(ln_2_(mixed));
    });
  }

 private:
  LayerNorm& ln_1_;
  Attention& attn_;
  LayerNorm& ln_2_;
  Mlp& mlp_;
};

/// All but the head.
class Transformer : public Module {
 public:
  explicit Transformer(const GPT2Config& config) : config_(config) {
    start_normal(wte_, config.init_deviation);
    start_normal(wpe_, config.init_deviation);
    for (std::size_t layer = 0; layer < config.layers; ++layer) {
      blocks_.push_back(&h_.add<Block>(config, layer));
    }
  }

  TokenTable& token_table() const { return wte_; }
  const ModuleList& blocks() const { return h_; }
  std::vector<Module*> embeddings() const { return {&wte_, &wpe_}; }
  Module& last_norm() const { return ln_f_; }

  void split_blocks(const TensorParallel& parallel) {
    for (Block* block : blocks_) {
      block->split(parallel);
    }
  }

  Tensor apply(const Tensor& ids, const TokenPlaces& places, const Chain& chain) {
    return call([this, ids, places, &chain] {
      const Tensor first_keys = places.first_keys(ids, 0);
      return chain.run_links(ids, blocks_.size() + 2, [&](std::size_t link, const Tensor& x) {
        if (link == 0) {
          return embed(x, places);
        }
        return link > blocks_.size() ? ln_f_(x)
                                     : blocks_[link - 1]->apply(x, places.cache, first_keys);
      });
    });
  }

 private:
  Tensor embed(const Tensor& ids, const TokenPlaces& places) {
    Tensor positions = places.positions;
    if (!positions.defined()) {
      positions = Tensor::empty({ids.size(1)}, DType::int32);
      const std::span<std::int32_t> numbers = positions.mutable_values<std::int32_t>();
      std::iota(numbers.begin(), numbers.end(), static_cast<std::int32_t>(places.first()));
    }
    const Tensor tokens = wte_(ids);  // On its own line, so that the order of the calls is fixed.
    return dropout(tokens + wpe_(positions), config_.embedding_dropout, training());
  }

  const GPT2Config& config_;
  TokenTable& wte_ = add_module<TokenTable>("wte", config_.vocabulary, config_.width);
  Embedding& wpe_ = add_module<Embedding>("wpe", config_.positions, config_.width);
  ModuleList& h_ = add_module<ModuleList>("h");
  LayerNorm& ln_f_ = add_module<LayerNorm>("ln_f", config_.width, config_.epsilon);
  std::vector<Block*> blocks_;
};

}  // namespace detail::gpt2

class GPT2 final : public LanguageModel {
 public:
  using Config = GPT2Config;

  explicit GPT2(const Config& config) : config_(detail::resolved(config)) {
    detail::start_normal(head_, config.init_deviation);
    if (config.tied_head) {
      head_.weight = body_.token_table().weight;
    }
  }

  /// With `inner` filled in.
  const Config& config() const { return config_; }
  std::size_t vocabulary() const override { return config_.vocabulary; }
  std::size_t positions() const override { return config_.positions; }

 private:
  LOCKSTEP_ENTRY_POINT Tensor hidden_states(const Tensor& ids, KeyValueCache* cache) override {
    return body_.apply(ids, {.cache = cache}, *this);
  }
  LOCKSTEP_ENTRY_POINT Tensor packed_hidden_states(const Tensor& ids,
                                                   const Tensor& places) override {
    return body_.apply(ids, {.positions = places}, *this);
  }
  Linear& head() override { return head_; }
  const ModuleList& blocks() const override { return body_.blocks(); }
  detail::TokenTable& token_table() override { return body_.token_table(); }
  LOCKSTEP_ENTRY_POINT void split_blocks(const TensorParallel& parallel) override {
    body_.split_blocks(parallel);
  }
  Links chain_links() override { return decoder_links(body_.embeddings(), body_.last_norm()); }

  Config config_;
  detail::gpt2::Transformer& body_ = add_module<detail::gpt2::Transformer>("transformer", config_);
  Linear& head_ = add_module<Linear>("lm_head", config_.width, config_.vocabulary, false);
};

}  // namespace lockstep
