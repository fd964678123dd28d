#pragma once

// The decoder that every language model is, and the parts that tell one family from another.

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/core/light/vector.hpp"
#include "lockstep/models/head_loss.hpp"
#include "lockstep/models/split_vocabulary.hpp"
#include "lockstep/models/token_places.hpp"
#include "lockstep/nn/split_layers.hpp"

namespace lockstep {
namespace detail {

class DecoderBody;

/// Adds to the tokens' embeddings more columns, for the blocks to read and drop.
class InputLayer : public Module {
 public:
  virtual Tensor extend(const Tensor& ids, const Tensor& embedded) = 0;
};

}  // namespace detail

/// A layer in which tokens read each other: attention, or a block that contains it. Its input and
/// its output are [batch, time, width].
class DecoderLayer : public Module {
 public:
  using Module::forward;
  /// Override this, but call the layer as `layer(x, places)`.
  virtual Tensor forward(const Tensor& x, const TokenPlaces& places) = 0;

  Tensor operator()(const Tensor& input, const TokenPlaces& places, detail::Where where = {});
};

/// What a `LanguageModel` is made of. The functions are called only while it is constructed.
struct DecoderParts {
  /// A part of each block. Under tensor parallelism it stays whole, unless it has a rule. The
  /// function and the rule are set together, so that no module gets a rule meant for another.
  template <class Layer>
  class Part {
   public:
    using Make = std::function<std::shared_ptr<Layer>(std::size_t layer)>;

    Part() = default;
    Part(Make function, SplitRule rule = {})
        : make_(std::move(function)), split_(std::move(rule)) {}

    std::shared_ptr<Layer> make(std::size_t layer) const { return make_(layer); }

   private:
    friend class detail::DecoderBody;

    Make make_;
    SplitRule split_;
  };

  /// The modules' names, as in "model.layers.0". The defaults are Llama's.
  struct Names {
    std::string body = "model";
    std::string tokens = "embed_tokens";
    std::string positions{};  ///< If set, the model has a learned embedding of each position.
    std::string blocks = "layers";
    std::string norm = "norm";
  };

  std::size_t vocabulary = 0;
  std::size_t positions = 0;
  std::size_t width = 0;
  std::size_t layers = 0;
  bool tied_head = false;
  double init_deviation = 0.02;  ///< Of the embeddings and the head.
  std::optional<std::size_t> padding_token{};
  double embedding_scale = 1;
  double embedding_dropout = 0;
  Names names{};

  std::function<std::shared_ptr<Module>(std::size_t width)> norm{};
  Part<DecoderLayer> attention{};
  Part<Module> mlp{};
  /// Makes a block out of the three parts above.
  std::function<std::shared_ptr<DecoderLayer>(const DecoderParts& parts, std::size_t layer)>
      block{};
  /// Lets the last block skip the packed tokens whose target is ignored. Set it only if attention
  /// takes its queries, and the block its residual, from `places.needed(x)`. The built-in parts do.
  /// A side loss there sees only those tokens, and only `Rotary` knows their positions.
  bool skips_uncounted = false;

  double logit_scale = 1;
  detail::SoftCap logit_cap{};
  std::function<std::shared_ptr<detail::InputLayer>()> inputs{};
  /// The numbers that generation caches for each token, and for each sequence.
  std::size_t cached_per_token = 0;
  std::size_t cached_per_sequence = 0;
};

namespace detail {

/// All of a language model but its head. The order in which it makes parameters decides their
/// initial values, and the order in which it adds modules is that of checkpoints.
class DecoderBody : public Module {
 public:
  explicit DecoderBody(const DecoderParts& parts);
  LightVector<Module*> embeddings() const;
  Tensor embed(const Tensor& ids, const TokenPlaces& places);
  void split_blocks(const TensorParallel& parallel);

  TokenTable& tokens;
  Embedding* const positions;
  InputLayer* const inputs;
  ModuleList& list;
  Module& norm;
  std::vector<DecoderLayer*> blocks;

 private:
  template <class Function>
  static const Function& given(const Function& make, const char* name) {
    if (!make) {
      fail("the model needs DecoderParts::", name, ", which is not set");
    }
    return make;
  }

  /// Remembers each module that `part` makes, so that no block has to know of splitting.
  template <class Layer>
  void note_splits(DecoderParts::Part<Layer>& part, const char* name) {
    part.make_ = [this, original = part, name](std::size_t layer) {
      std::shared_ptr<Layer> module = given(original.make_, name)(layer);
      splits_.emplace_back(module, original.split_);
      return module;
    };
  }

  double scale_;
  double dropout_;
  std::vector<std::pair<std::shared_ptr<Module>, SplitRule>> splits_;
};

}  // namespace detail
}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/models/decoder.ipp"
#endif
