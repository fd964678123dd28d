#pragma once

#include <cstddef>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/models/bert.hpp"
#include "lockstep/models/projection.hpp"
#include "lockstep/models/text_attention.hpp"

namespace lockstep {

namespace detail::bert {

struct Names {
  const char *embeddings, *blocks, *pooler;
  const char *query, *key, *value, *out, *attention_norm, *up, *down, *mlp_norm;
};

inline Names names_of(const BertConfig& config) {
  if (config.distilled) {
    return {"distilbert.embeddings",
            "distilbert.transformer.layer",
            "pre_classifier",
            "attention.q_lin",
            "attention.k_lin",
            "attention.v_lin",
            "attention.out_lin",
            "sa_layer_norm",
            "ffn.lin1",
            "ffn.lin2",
            "output_layer_norm"};
  }
  return {"bert.embeddings",        "bert.encoder.layer",
          "bert.pooler.dense",      "attention.self.query",
          "attention.self.key",     "attention.self.value",
          "attention.output.dense", "attention.output.LayerNorm",
          "intermediate.dense",     "output.dense",
          "output.LayerNorm"};
}

class Embeddings : public Module {
 public:
  explicit Embeddings(const BertConfig& config)
      : words_(add_module<TokenTable>("word_embeddings", config.vocabulary, config.width,
                                      config.padding_token)),
        places_(add_module<Embedding>("position_embeddings", config.positions, config.width)),
        types_(config.distilled ? nullptr
                                : &add_module<Embedding>("token_type_embeddings",
                                                         config.token_types, config.width)),
        norm_(add_module<LayerNorm>("LayerNorm", config.width, config.epsilon)),
        dropout_(config.hidden_dropout) {
    start_normal(words_, config.init_deviation);
    start_normal(places_, config.init_deviation);
    if (types_ != nullptr) {
      start_normal(*types_, config.init_deviation);
    }
  }

  Tensor embed(const PackedTexts& row) {
    return call([this, ids = row.ids, positions = row.positions] {
      Tensor x = words_(ids);
      if (types_ != nullptr) {
        x = x + (*types_)(Tensor::zeros({1}, DType::int32));
      }
      return dropout(norm_(x + places_(positions)), dropout_, training());
    });
  }

 private:
  TokenTable& words_;
  Embedding& places_;
  Embedding* types_;
  LayerNorm& norm_;
  double dropout_;
};

class Block : public Module {
 public:
  Block(const BertConfig& config, const Names& names, bool last)
      : config_(config),
        last_(last),
        query_(add_linear(names.query, config.width, config.width)),
        key_(add_linear(names.key, config.width, config.width)),
        value_(add_linear(names.value, config.width, config.width)),
        out_(add_linear(names.out, config.width, config.width)),
        attention_norm_(add_module<LayerNorm>(names.attention_norm, config.width, config.epsilon)),
        up_(add_linear(names.up, config.width, config.inner)),
        down_(add_linear(names.down, config.inner, config.width)),
        mlp_norm_(add_module<LayerNorm>(names.mlp_norm, config.width, config.epsilon)),
        gelu_{activation_of(config.gelu)} {}

  /// The head reads only each text's first token, so the last block returns only those.
  Tensor encode(const Tensor& input, const std::vector<Range>& texts) {
    return ModuleAccess::call_on(*this, input,
                                 [this, texts](const Tensor& x) { return compute(x, texts); }, {});
  }

 private:
  Tensor compute(const Tensor& x, const std::vector<Range>& texts) {
    const Tensor needed = last_ ? pooled_tokens(x, texts, false) : x;
    const Tensor mixed =
        out_(text_attention({query_(needed), key_(x), value_(x)}, texts, config_.heads,
                            training() ? config_.attention_dropout : 0));
    const Tensor h = attention_norm_(needed + (config_.distilled ? mixed : drop(mixed)));
    return mlp_norm_(h + drop(down_(gelu_(up_(h)))));
  }

  Tensor drop(const Tensor& x) const { return dropout(x, config_.hidden_dropout, training()); }

  Projection& add_linear(const char* name, std::size_t in, std::size_t out) {
    return add_module<Projection>(name, in, out, true, config_.init_deviation);
  }

  BertConfig config_;
  bool last_;
  Projection& query_;
  Projection& key_;
  Projection& value_;
  Projection& out_;
  LayerNorm& attention_norm_;
  Projection& up_;
  Projection& down_;
  LayerNorm& mlp_norm_;
  FusedActivation gelu_;
};

}  // namespace detail::bert

LOCKSTEP_INLINE BertClassifier::BertClassifier(const BertConfig& config,
                                               std::vector<std::string> labels)
    : Classifier(std::move(labels), config.positions),
      config_(detail::resolved(config)),
      embeddings_(
          add_module<detail::bert::Embeddings>(detail::bert::names_of(config).embeddings, config)),
      blocks_(add_module<ModuleList>(detail::bert::names_of(config).blocks)),
      pooler_(add_module<detail::TaskHead>(detail::bert::names_of(config).pooler, config.width,
                                           config.width)),
      head_(add_module<detail::TaskHead>("classifier", config.width, this->labels().size())) {
  for (std::size_t layer = 1; layer <= config.layers; ++layer) {
    blocks_.add<detail::bert::Block>(config, detail::bert::names_of(config),
                                     layer == config.layers);
  }
  detail::start_normal(pooler_, config.init_deviation);
  detail::start_normal(head_, config.init_deviation);
}

LOCKSTEP_INLINE Tensor BertClassifier::logits_of(const detail::PackedTexts& row) {
  Tensor x = embeddings_.embed(row);
  for (Module& block : blocks_) {
    x = dynamic_cast<detail::bert::Block&>(block).encode(x, row.texts);
  }
  x = pooler_(x);
  return head_(dropout(config_.distilled ? relu(x) : tanh(x), config_.head_dropout, training()));
}

}  // namespace lockstep
