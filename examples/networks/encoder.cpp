// DistilBERT, an encoder that classifies padded sequences, with transformers' parameter names.
//
//   encoder          trains a small one, and checks that ranks change no bit of it
//   encoder FOLDER   fine-tunes the weights of distilbert-base-uncased-finetuned-sst-2-english on
//   16
//                    made-up sequences of up to 64 tokens

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "classifier.hpp"
#include "lockstep/nn.hpp"

using namespace lockstep;

namespace {

struct Config {
  std::size_t vocabulary = 30522;  ///< Token 0 is padding.
  std::size_t positions = 512;
  std::size_t width = 768;
  std::size_t heads = 12;
  std::size_t layers = 6;
  double dropout = 0.1;  ///< The classifier's is twice this.
};

constexpr double epsilon = 1e-12;

/// A module that only gives its members' names a prefix.
struct Scope : Module {
  using Module::add_module;
};

struct Block : Module {
  explicit Block(const Config& sizes) : config(sizes) {}

  Tensor operator()(const Tensor& input, const Tensor& padding) {
    return call([this, input, padding] {
      const Tensor q = q_lin(input);
      const Tensor k = k_lin(input);
      const Tensor v = v_lin(input);
      const double rate = training() ? config.dropout : 0;
      const Tensor mixed = attention(q, k, v, {.heads = config.heads, .dropout = rate},
                                     {.key_padding_mask = padding});
      const Tensor x = sa_layer_norm(input + out_lin(mixed));
      return output_layer_norm(x + dropout(lin2(gelu(lin1(x))), rate));
    });
  }

  Config config;
  Scope& heads = add_module<Scope>("attention");
  Linear& q_lin = heads.add_module<Linear>("q_lin", config.width, config.width);
  Linear& k_lin = heads.add_module<Linear>("k_lin", config.width, config.width);
  Linear& v_lin = heads.add_module<Linear>("v_lin", config.width, config.width);
  Linear& out_lin = heads.add_module<Linear>("out_lin", config.width, config.width);
  LayerNorm& sa_layer_norm = add_module<LayerNorm>("sa_layer_norm", config.width, epsilon);
  Scope& ffn = add_module<Scope>("ffn");
  Linear& lin1 = ffn.add_module<Linear>("lin1", config.width, 4 * config.width);
  Linear& lin2 = ffn.add_module<Linear>("lin2", 4 * config.width, config.width);
  LayerNorm& output_layer_norm = add_module<LayerNorm>("output_layer_norm", config.width, epsilon);
};

struct Embeddings : Module {
  explicit Embeddings(const Config& config)
      : words(add_module<Embedding>("word_embeddings", config.vocabulary, config.width)),
        positions(add_module<Embedding>("position_embeddings", config.positions, config.width)),
        norm(add_module<LayerNorm>("LayerNorm", config.width, epsilon)) {}

  Tensor forward(const Tensor& ids) override {
    const Tensor x = words(ids);
    return norm(x + positions(arange(ids.size(1))));
  }

  Embedding& words;
  Embedding& positions;
  LayerNorm& norm;
};

struct DistilBert : Module {
  explicit DistilBert(const Config& sizes) : config(sizes) {
    ModuleList& list = body.add_module<Scope>("transformer").add_module<ModuleList>("layer");
    for (std::size_t layer = 0; layer < config.layers; ++layer) {
      blocks.push_back(&list.add<Block>(config));
    }
  }

  /// [batch, time] ids to [batch, 2] logits, which are read from the first position.
  Tensor forward(const Tensor& ids) override {
    const Tensor padding = ids == 0;
    Tensor x = dropout(embeddings(ids), config.dropout, training());
    for (Block* block : blocks) {
      x = (*block)(x, padding);
    }
    return classifier(
        dropout(relu(pre_classifier(select(x, 1, 0))), 2 * config.dropout, training()));
  }

  Config config;
  Scope& body = add_module<Scope>("distilbert");
  Embeddings& embeddings = body.add_module<Embeddings>("embeddings", config);
  std::vector<Block*> blocks;
  Linear& pre_classifier = add_module<Linear>("pre_classifier", config.width, config.width);
  Linear& classifier = add_module<Linear>("classifier", config.width, 2);
};

/// Sequences that fill from half to all of `time`. Their label is the parity of their tokens.
networks::Batch make_sequences(std::size_t samples, std::size_t time, std::size_t vocabulary) {
  std::vector<std::int64_t> ids(samples * time);
  std::vector<std::int64_t> labels;
  for (std::size_t sample = 0; sample < samples; ++sample) {
    const Random random = Random(1).fork(sample);
    const std::size_t length = time - random.below(time / 2 + 1, 0);
    labels.push_back(static_cast<std::int64_t>(sample % 2));
    for (std::size_t at = 0; at < length; ++at) {
      const std::size_t pair = 1 + random.below(vocabulary / 2 - 1, at + 1);
      ids[sample * time + at] = static_cast<std::int64_t>(2 * pair + sample % 2);
    }
  }
  return {Tensor({samples, time}, ids), Tensor({samples}, labels)};
}

}  // namespace

int main(int argc, char** argv) {
  return tutorial::run([&] {
    const networks::Arguments arguments = networks::parse({argv + 1, argv + argc});
    const Config small{.vocabulary = 12, .positions = 7, .width = 12, .heads = 3, .layers = 2};
    const Config config =
        arguments.weights.empty() ? small : Config{.dropout = arguments.dropout ? 0.1 : 0};
    const auto make_model = [&] { return std::make_unique<DistilBert>(config); };
    if (arguments.weights.empty()) {
      networks::train_small<AdamW>(make_model,
                                   make_sequences(networks::small_batch, 7, config.vocabulary), 15,
                                   {.lr = 0.02});
    } else {
      networks::fine_tune<AdamW>(make_model, make_sequences(16, 64, config.vocabulary), arguments,
                                 {.lr = 2e-5});
    }
  });
}
