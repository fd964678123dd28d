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

/// Only attention needs sequences of one length. The other layers get the tokens end to end, as
/// [tokens, width], and so spend nothing on the padding. `embedding` picks the rows either way.
struct Packing {
  Tensor padding;  ///< [batch, time]
  Tensor sources;  ///< [tokens]: the place of each in [batch * time].
  Tensor places;   ///< [batch, time]: the token at each place, or any token for the padding.

  explicit Packing(const Tensor& ids) : padding(ids == 0) {
    const std::vector<std::uint8_t> padded = padding.to_vector<std::uint8_t>();
    const std::size_t time = ids.size(1);
    std::vector<std::int64_t> kept;
    std::vector<std::int64_t> found(padded.size());
    for (std::size_t at = 0; at < padded.size(); ++at) {
      // A sequence that starts with padding is kept whole, since its first place is classified.
      if (padded[at] == 0 || padded[at - at % time] != 0) {
        found[at] = static_cast<std::int64_t>(kept.size());
        kept.push_back(static_cast<std::int64_t>(at));
      }
    }
    sources = Tensor({kept.size()}, kept);
    places = Tensor(ids.shape(), found);
  }

  Tensor pack(const Tensor& x) const { return embedding(sources, reshape(x, {-1, x.size(2)})); }
  Tensor unpack(const Tensor& x) const { return embedding(places, x); }
};

struct Block : Module {
  explicit Block(const Config& sizes) : config(sizes) {}

  Tensor operator()(const Tensor& input, const Packing& packing) {
    return call([this, input, packing] {
      const Tensor q = packing.unpack(q_lin(input));
      const Tensor k = packing.unpack(k_lin(input));
      const Tensor v = packing.unpack(v_lin(input));
      const double rate = training() ? config.dropout : 0;
      const Tensor mixed = attention(q, k, v, {.heads = config.heads, .dropout = rate},
                                     {.key_padding_mask = packing.padding});
      const Tensor x = sa_layer_norm(input + out_lin(packing.pack(mixed)));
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
    const Packing packing(ids);
    Tensor x = packing.pack(dropout(embeddings(ids), config.dropout, training()));
    for (Block* block : blocks) {
      x = (*block)(x, packing);
    }
    const Tensor first = embedding(select(packing.places, 1, 0), x);
    return classifier(dropout(relu(pre_classifier(first)), 2 * config.dropout, training()));
  }

  Config config;
  Scope& body = add_module<Scope>("distilbert");
  Embeddings& embeddings = body.add_module<Embeddings>("embeddings", config);
  std::vector<Block*> blocks;
  Linear& pre_classifier = add_module<Linear>("pre_classifier", config.width, config.width);
  Linear& classifier = add_module<Linear>("classifier", config.width, 2);
};

/// Sequences that fill from half to all of `time`, if `padded`. Their label is the parity of their
/// tokens.
networks::Batch make_sequences(std::size_t samples, std::size_t time, std::size_t vocabulary,
                               bool padded) {
  std::vector<std::int64_t> ids(samples * time);
  std::vector<std::int64_t> labels;
  for (std::size_t sample = 0; sample < samples; ++sample) {
    const Random random = Random(1).fork(sample);
    const std::size_t length = time - (padded ? random.below(time / 2 + 1, 0) : 0);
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
      networks::train_small<AdamW>(
          make_model, make_sequences(networks::small_batch, 7, config.vocabulary, true), 15,
          {.lr = 0.02});
    } else {
      networks::fine_tune<AdamW>(make_model,
                                 make_sequences(16, 64, config.vocabulary, arguments.padding),
                                 arguments, {.lr = 2e-5});
    }
  });
}
