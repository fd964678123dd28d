#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "lockstep/core/entry_point.hpp"
#include "lockstep/models/decoder.hpp"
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
  /// Token embeddings, a list of blocks, a last norm and a linear head.
  explicit LanguageModel(const DecoderParts& parts)
      : vocabulary_(parts.vocabulary),
        positions_(parts.positions),
        body_(add_module<detail::DecoderBody>(parts.names.body, parts)),
        head_(add_module<detail::Projection>("lm_head", parts.width, parts.vocabulary, false,
                                             parts.init_deviation)) {
    if (parts.tied_head) {
      head_.weight = body_.tokens.weight;
    }
  }

  std::size_t vocabulary() const { return vocabulary_; }
  /// The longest sequence that it reads.
  std::size_t positions() const { return positions_; }

  /// Keeps only each block's input, and computes the rest again during backward.
  void recompute_blocks(bool on = true) {
    for (DecoderLayer* block : body_.blocks) {
      block->set_recompute(on);
    }
  }

  /// Cuts attention into slices by head, the MLPs by hidden unit, and the embedding and the loss by
  /// vocabulary. Call it after loading weights, and before sharding.
  void split(const TensorParallel& parallel) {
    if (parallel.slices() == 1) {
      return;
    }
    const bool tied = body_.tokens.weight.is(head_.weight);
    body_.split_blocks(parallel);
    parallel_ = parallel;
    head_slices_.emplace(head_).split_by_column(parallel);
    body_.tokens.split(parallel, tied ? &*head_slices_ : nullptr);
  }

  /// The logits, [batch, time, vocabulary].
  LOCKSTEP_ENTRY_POINT Tensor forward(const Tensor& ids) final {
    check(ids, 0);
    return through_stages([&] {
      const Tensor hidden = hidden_states(ids, TokenPlaces());
      return hidden.defined() ? logits_of(hidden) : hidden;
    });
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
    cache.next_ = 0;
    const NoGrad no_grad;
    const std::size_t time = ids.size(1);
    const auto body = [&] {
      const Tensor hidden = hidden_states(ids, TokenPlaces(cache));
      return hidden.defined() ? logits_of(flatten(slice(hidden, 1, time - 1, time), 1)) : hidden;
    };
    Tensor logits = through_stages([&] { return call(body); });
    cache.layers_.resize(std::max<std::size_t>(cache.layers_.size(), 1));  // A stage may have none.
    cache.size_ = before + time;
    return logits;
  }

 private:
  /// A link for the embeddings, one for each block, and one for the last norm and the head.
  Links chain_links() final {
    Links links{body_.embeddings()};
    for (DecoderLayer* block : body_.blocks) {
      links.push_back({block});
    }
    links.push_back({&body_.norm, &head_});
    return links;
  }

  Tensor run_link(std::size_t link, const Tensor& x, const TokenPlaces& places) {
    if (link == 0) {
      return body_.embed(x, places);
    }
    return link > body_.blocks.size() ? body_.norm(x) : (*body_.blocks[link - 1])(x, places);
  }

  /// The head's input, [batch, time, width]. It is undefined before a pipeline's last stage.
  Tensor hidden_states(const Tensor& ids, const TokenPlaces& places) {
    return body_.call([this, ids, places] {
      return run_links(ids, body_.blocks.size() + 2, [&](std::size_t link, const Tensor& x) {
        return run_link(link, x, places);
      });
    });
  }

  Module* chain_head() final { return &head_; }

  Layers token_layers() final {
    return {body_.tokens, head_, body_.tokens.trained_rows, head_rows_};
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
    const auto body = [this, ids, packed, targets, output] {
      const Tensor hidden = hidden_states(ids, TokenPlaces(packed));
      const std::shared_ptr<detail::Stage> stage = pipeline_stage.lock();
      // The gradient of a few trained rows is small enough to send.
      if (stage && head_rows_.empty() &&
          detail::will_record({stage->tied_head.begin(), stage->tied_head.end()})) {
        return detail::tied_head_loss(*stage, hidden, targets,
                                      std::bind_front(&LanguageModel::loss_of, this, output));
      }
      return hidden.defined() ? loss_of(output, hidden, targets) : hidden;
    };
    return through_stages([&] { return call(body); },
                          output == detail::HeadOutput::mean_loss ? Shape{} : ids.shape());
  }

  Tensor loss_of(detail::HeadOutput output, const Tensor& hidden, const Tensor& targets) {
    return head_.call([this, output, targets, hidden] {
      return head_slices_ ? detail::split_head_loss(parallel_, *head_slices_, vocabulary(), hidden,
                                                    targets, output)
                          : detail::head_loss(hidden, head_.operands(), targets, detail::never,
                                              head_rows_, output);
    });
  }

  Tensor logits_of(const Tensor& hidden) {
    if (!head_rows_.empty()) {
      return head_.call([this, hidden] {
        const Tensor logits = head_.forward(hidden);
        return detail::with_token_logits(logits, detail::TokenLogits::of(hidden, head_rows_));
      });
    }
    if (!head_slices_) {
      return head_(hidden);
    }
    return head_.call([this, hidden] {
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

  std::size_t vocabulary_;
  std::size_t positions_;
  detail::DecoderBody& body_;
  Linear& head_;
  TensorParallel parallel_;
  std::optional<LinearSlices> head_slices_;  // Set once the model is split.
  detail::TokenRows head_rows_;
};

}  // namespace lockstep
