#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "lockstep/core/entry_point.hpp"
#include "lockstep/models/fused_ops.hpp"
#include "lockstep/models/head_loss.hpp"
#include "lockstep/models/key_value_cache.hpp"
#include "lockstep/models/split_vocabulary.hpp"
#include "lockstep/models/tied_head.hpp"
#include "lockstep/models/token_places.hpp"
#include "lockstep/nn/chain.hpp"
#include "lockstep/nn/layers.hpp"

namespace lockstep {

/// A model that predicts each token from those before it. Ids are integers of shape [batch, time].
class LanguageModel : public Module, public detail::Chain, public detail::HasTokenLayers {
 public:
  virtual std::size_t vocabulary() const = 0;
  /// The longest sequence that it reads.
  virtual std::size_t positions() const = 0;

  /// Keeps only each block's input, and computes the rest again during backward.
  void recompute_blocks(bool on = true) {
    for (Module& block : blocks()) {
      block.set_recompute(on);
    }
  }

  /// Cuts attention into slices by head, the MLPs by hidden unit, and the embedding and the loss by
  /// vocabulary. Call it after loading weights, and before sharding.
  void split(const TensorParallel& parallel) {
    if (parallel.slices() == 1) {
      return;
    }
    const bool tied = token_table().weight.is(head().weight);
    split_blocks(parallel);
    parallel_ = parallel;
    head_slices_.emplace(head()).split_by_column(parallel);
    token_table().split(parallel, tied ? &*head_slices_ : nullptr);
  }

  /// The logits, [batch, time, vocabulary].
  LOCKSTEP_ENTRY_POINT Tensor forward(const Tensor& ids) final {
    check(ids, 0);
    return through_stages([&] { return logits_of(hidden_states(ids, nullptr)); });
  }

  /// `cross_entropy(model(ids), targets)`, without ever holding all the logits.
  Tensor loss(const Tensor& ids, const Tensor& targets) { return loss(ids, targets, Tensor()); }

  /// The same for rows of documents laid end to end, which do not attend to each other. `positions`
  /// has each token's place in its document, from 0. A row may be longer than `positions()`.
  LOCKSTEP_ENTRY_POINT Tensor loss(const Tensor& ids, const Tensor& targets,
                                   const Tensor& positions) {
    return score(ids, targets, positions, detail::HeadOutput::mean_loss);
  }

  /// Each target's log-probability, [batch, time], or 0 where it is `ignored_index`. Like `loss`,
  /// it has a gradient, takes packed rows, and never holds all the logits.
  LOCKSTEP_ENTRY_POINT Tensor log_probs(const Tensor& ids, const Tensor& targets,
                                        const Tensor& positions = {}) {
    return score(ids, targets, positions, detail::HeadOutput::log_probs);
  }

  /// Reads `ids` after the tokens in `cache`, and adds them to it. Returns the logits of the token
  /// that follows, [batch, vocabulary], with no history.
  LOCKSTEP_ENTRY_POINT Tensor next_logits(const Tensor& ids, KeyValueCache& cache) {
    const std::size_t before = cache.size_ = cache.size();
    check(ids, before);
    const NoGrad no_grad;
    const std::size_t time = ids.size(1);
    const auto body = [&] {
      return logits_of(flatten(slice(hidden_states(ids, &cache), 1, time - 1, time), 1));
    };
    Tensor logits = through_stages([&] { return call(body); }, /*on_every_stage=*/true);
    cache.layers_.resize(std::max<std::size_t>(cache.layers_.size(), 1));  // A stage may have none.
    cache.size_ = before + time;
    return logits;
  }

 protected:
  /// The head's input, [batch, time, width]. With a cache, `ids` follow the positions in it.
  virtual Tensor hidden_states(const Tensor& ids, KeyValueCache* cache) = 0;
  /// The same for packed rows. `positions` is int32, and has been checked.
  virtual Tensor packed_hidden_states(const Tensor& /*ids*/, const Tensor& /*positions*/) {
    detail::fail("this model cannot read packed rows: it does not override packed_hidden_states");
  }
  /// From width to vocabulary, with no bias.
  virtual Linear& head() = 0;
  virtual const ModuleList& blocks() const = 0;
  /// A model that can be `split` overrides these two. Training rows of tokens needs the first.
  virtual detail::TokenTable& token_table() {
    detail::fail("this model cannot be split for tensor parallelism, or train rows of tokens");
  }
  virtual void split_blocks(const TensorParallel& /*parallel*/) {
    detail::fail("this model cannot be split for tensor parallelism");
  }
  /// One that can be cut into pipeline stages overrides this, and goes through `run_links`.
  Links chain_links() override { detail::fail("this model cannot be cut into pipeline stages"); }

  /// A link for the `embeddings`, one for each block, and one for the last norm and the head.
  Links decoder_links(const std::vector<Module*>& embeddings, Module& norm) {
    Links links{embeddings};
    links.reserve(blocks().size() + 2);
    for (Module& block : blocks()) {
      links.push_back({&block});
    }
    links.push_back({&norm, &head()});
    return links;
  }

 private:
  Module* chain_head() final { return &head(); }

  Layers token_layers() final {
    return {token_table(), head(), token_table().trained_rows, head_rows_};
  }

  Tensor score(const Tensor& ids, const Tensor& targets, const Tensor& positions,
               detail::HeadOutput output) {
    check_shape(ids);
    Tensor packed;
    if (positions.defined()) {
      packed = detail::checked_positions(positions, ids, this->positions());
    } else {
      check(ids, 0);
    }
    if (targets.shape() != ids.shape()) {
      detail::fail(output == detail::HeadOutput::mean_loss ? "loss" : "log_probs",
                   ": the ids have shape ", detail::describe(ids.shape()),
                   ", but the targets have ", detail::describe(targets.shape()));
    }
    const auto hidden = [this, ids, packed] {
      return packed.defined() ? packed_hidden_states(ids, packed) : hidden_states(ids, nullptr);
    };
    const auto body = [this, hidden, targets, output] {
      const std::shared_ptr<detail::Stage> stage = pipeline_stage.lock();
      // The gradient of a few trained rows is small enough to send.
      if (stage && head_rows_.empty() &&
          detail::will_record({stage->tied_head.begin(), stage->tied_head.end()})) {
        return detail::tied_head_loss(*stage, hidden, targets,
                                      std::bind_front(&LanguageModel::loss_of, this, output));
      }
      return loss_of(output, hidden(), targets);
    };
    return through_stages([&] { return call(body); });
  }

  Tensor loss_of(detail::HeadOutput output, const Tensor& hidden, const Tensor& targets) {
    return head().call([this, output, targets, hidden] {
      return head_slices_ ? detail::split_head_loss(parallel_, *head_slices_, vocabulary(), hidden,
                                                    targets, output)
                          : detail::head_loss(hidden, head().operands(), targets, detail::never,
                                              head_rows_, output);
    });
  }

  Tensor logits_of(const Tensor& hidden) {
    if (!head_rows_.empty()) {
      return head().call([this, hidden] {
        const Tensor logits = head().forward(hidden);
        return detail::with_token_logits(logits, detail::TokenLogits::of(hidden, head_rows_));
      });
    }
    if (!head_slices_) {
      return head()(hidden);
    }
    return head().call([this, hidden] {
      return parallel_.join(vocabulary(), {hidden},
                            [&](std::size_t slice, const std::vector<Tensor>& x) {
                              return (*head_slices_)[slice](x[0]);
                            });
    });
  }

  static void check_shape(const Tensor& ids) {
    if (ids.shape().size() != 2 || ids.size(1) == 0) {
      detail::fail("a language model reads ids of shape [batch, time], with a time of at least 1, ",
                   "but got ", detail::describe(ids.shape()));
    }
  }

  void check(const Tensor& ids, std::size_t before) const {
    check_shape(ids);
    if (before + ids.size(1) > positions()) {
      detail::fail("a sequence of ", before + ids.size(1), " tokens is longer than the model's ",
                   positions(), " positions");
    }
  }

  TensorParallel parallel_;
  std::optional<LinearSlices> head_slices_;  // Set once the model is split.
  detail::TokenRows head_rows_;
};

namespace detail {

/// Checks the fields of one model's configuration.
struct ConfigCheck {
  static constexpr std::size_t most_layers = 4096;
  static constexpr std::size_t most_size = (std::size_t{1} << 31U) - 1;

  std::string_view model;

  void size(std::string_view field, std::size_t value, std::size_t least = 1,
            std::size_t most = most_size) const {
    if (value < least || value > most) {
      fail(model, ": ", field, " must be from ", least, " to ", most, ", but it is ", value);
    }
  }

  void multiple(std::string_view field, std::size_t value, std::string_view of,
                std::size_t divisor) const {
    if (value % divisor != 0) {
      fail(model, ": ", field, " (", value, ") must be a multiple of ", of, " (", divisor, ")");
    }
  }

  void at_least(std::string_view field, double value, double least) const {
    if (!std::isfinite(value) || value < least) {
      fail(model, ": ", field, " must be finite and at least ", least, ", but it is ", value);
    }
  }

  void above(std::string_view field, double value, double bound) const {
    if (!std::isfinite(value) || value <= bound) {
      fail(model, ": ", field, " must be finite and above ", bound, ", but it is ", value);
    }
  }

  void probability(std::string_view field, double value) const {
    checked_probability(concat(model, ": ", field), value);
  }
};

/// Makes a layer start as transformers' do: normal weights, and biases of 0.
template <class Layer>
Layer& start_normal(Layer& layer, double deviation) {
  layer.weight = Parameter(layer.weight.shape(), Init::normal(0, deviation));
  if constexpr (requires { layer.bias; }) {
    if (layer.bias.defined()) {
      layer.bias = Parameter(layer.bias.shape(), Init::constant(0));
    }
  }
  return layer;
}

}  // namespace detail
}  // namespace lockstep
