#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/models/decoder.hpp"
#include "lockstep/models/head_loss.hpp"
#include "lockstep/models/key_value_cache.hpp"
#include "lockstep/models/token_places.hpp"
#include "lockstep/nn/chain.hpp"
#include "lockstep/nn/layers.hpp"

namespace lockstep {
namespace detail {

class Divergence;

}  // namespace detail

/// A model that predicts each token from those before it. Ids are integers of shape [batch, time].
class LanguageModel : public Module, public detail::Chain, public detail::HasTokenLayers {
 public:
  /// Token embeddings, a list of blocks, a last norm and a linear head.
  explicit LanguageModel(const DecoderParts& parts);

  std::size_t vocabulary() const { return vocabulary_; }
  /// The longest sequence that it reads.
  std::size_t positions() const { return positions_; }

  /// Keeps only each block's input, and computes the rest again during backward.
  void recompute_blocks(bool on = true);

  /// Cuts attention into slices by head, the MLPs by hidden unit, and the embedding and the loss by
  /// vocabulary. Call it after loading weights, and before sharding.
  void split(const TensorParallel& parallel);

  /// The logits, [batch, time, vocabulary].
  LOCKSTEP_INLINE Tensor forward(const Tensor& ids) final;

  /// `cross_entropy(model(ids), targets)`, without ever holding all the logits.
  Tensor loss(const Tensor& ids, const Tensor& targets);

  /// The same for rows of documents laid end to end, which do not attend to each other. `positions`
  /// has each token's place in its document, from 0. A row may be longer than `positions()`.
  /// A position that falls back to p starts a document that shares the first p tokens of the one
  /// before it: the ids a b c x y with positions 0 1 2 2 3 are the documents a b c and a b x y.
  Tensor loss(const Tensor& ids, const Tensor& targets, const Tensor& positions);

  /// Each target's log-probability, [batch, time], or 0 where it is `ignored_index`. Like `loss`,
  /// it has a gradient, takes packed rows, and never holds all the logits.
  Tensor log_probs(const Tensor& ids, const Tensor& targets, const Tensor& positions = {});

  /// Reads `ids` after the tokens in `cache`, and adds them to it. Returns the logits of the token
  /// that follows, [batch, vocabulary], with no history.
  Tensor next_logits(const Tensor& ids, KeyValueCache& cache);

 private:
  friend class detail::Divergence;
  friend class detail::Generator;

  /// Reads `ids`, whose tokens in turn are those of the `runs`, into their slots of `cache`.
  /// Returns the logits after each run, [runs, vocabulary].
  Tensor read_runs(const Tensor& ids, const std::vector<detail::CachedRun>& runs,
                   KeyValueCache& cache);

  /// A link for the embeddings, one for each block, and one for the last norm and the head.
  LOCKSTEP_INLINE Links chain_links() final;

  Tensor run_link(std::size_t link, const Tensor& x, const TokenPlaces& places);

  /// The head's input, [batch, time, width]. It is undefined before a pipeline's last stage.
  Tensor hidden_states(const Tensor& ids, const TokenPlaces& places);

  Module* chain_head() final { return &head_; }

  LOCKSTEP_INLINE Layers token_layers() final;
  TokenPlaces places_of(const Tensor& ids, const Tensor& targets, const Tensor& positions) const;
  Tensor score(const Tensor& ids, const Tensor& targets, const TokenPlaces& places,
               detail::HeadOutput output);
  Tensor loss_of(detail::HeadOutput output, const Tensor& hidden, const Tensor& targets);
  Tensor logits_of(const Tensor& hidden);
  static void check_shape(const Tensor& ids);
  void check(const Tensor& ids, std::size_t before) const;

  std::size_t vocabulary_;
  std::size_t positions_;
  bool skips_uncounted_;
  double logit_scale_;
  detail::SoftCap logit_cap_;
  detail::DecoderBody& body_;
  Linear& head_;
  TensorParallel parallel_;
  std::optional<LinearSlices> head_slices_;  // Set once the model is split.
  detail::TokenRows head_rows_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/models/language_model.ipp"
#endif
