#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/kernels/cached_attention.hpp"
#include "lockstep/models/language_model.hpp"
#include "lockstep/models/projection.hpp"
#include "lockstep/models/split_vocabulary.hpp"
#include "lockstep/models/tied_head.hpp"
#include "lockstep/models/token_row_ops.hpp"

namespace lockstep {

LOCKSTEP_INLINE LanguageModel::LanguageModel(const DecoderParts& parts)
    : vocabulary_(parts.vocabulary),
      positions_(parts.positions),
      skips_uncounted_(parts.skips_uncounted),
      logit_scale_(parts.logit_scale),
      logit_cap_(parts.logit_cap),
      body_(add_module<detail::DecoderBody>(parts.names.body, parts)),
      head_(add_module<detail::Projection>("lm_head", parts.width, parts.vocabulary, false,
                                           parts.init_deviation)) {
  if (parts.tied_head) {
    head_.weight = body_.tokens.weight;
  }
}

LOCKSTEP_INLINE void LanguageModel::recompute_blocks(bool on) {
  for (DecoderLayer* block : body_.blocks) {
    block->set_recompute(on);
  }
}

LOCKSTEP_INLINE void LanguageModel::split(const TensorParallel& parallel) {
  if (parallel.slices() == 1) {
    return;
  }
  if (logit_cap_.apply != nullptr) {
    detail::fail("a head whose logits are soft-capped cannot be split. A pipeline can divide it");
  }
  const bool tied = body_.tokens.weight.is(head_.weight);
  body_.split_blocks(parallel);
  parallel_ = parallel;
  head_slices_.emplace(head_).split_by_column(parallel);
  body_.tokens.split(parallel, tied ? &*head_slices_ : nullptr);
}

LOCKSTEP_INLINE Tensor LanguageModel::forward(const Tensor& ids) {
  check(ids, 0);
  return through_stages([&] {
    const Tensor hidden = hidden_states(ids, TokenPlaces());
    return hidden.defined() ? logits_of(hidden) : hidden;
  });
}

LOCKSTEP_INLINE Tensor LanguageModel::loss(const Tensor& ids, const Tensor& targets) {
  return score(ids, targets, TokenPlaces(), detail::HeadOutput::mean_loss);
}

LOCKSTEP_INLINE Tensor LanguageModel::loss(const Tensor& ids, const Tensor& targets,
                                           const Tensor& positions) {
  return score(ids, targets, places_of(ids, targets, positions), detail::HeadOutput::mean_loss);
}

LOCKSTEP_INLINE Tensor LanguageModel::log_probs(const Tensor& ids, const Tensor& targets,
                                                const Tensor& positions) {
  return score(ids, targets, places_of(ids, targets, positions), detail::HeadOutput::log_probs);
}

LOCKSTEP_INLINE Tensor LanguageModel::next_logits(const Tensor& ids, KeyValueCache& cache) {
  const std::size_t before = cache.size();
  check(ids, before);
  if (before == 0) {
    cache.clear();
    cache.batch_.resize(ids.size(0));
  } else if (cache.batch_.size() != ids.size(0)) {
    detail::fail("this key-value cache holds a batch of ", cache.batch_.size(),
                 ", so it cannot take ids of shape ", detail::describe(ids.shape()),
                 ". Clear it first");
  }
  const std::size_t time = ids.size(1);
  std::vector<detail::CachedRun> runs;
  for (KeyValueCache::Slots& sequence : cache.batch_) {
    cache.extend(sequence, time);
    runs.push_back({{runs.size() * time, (runs.size() + 1) * time}, sequence});
  }
  try {
    return read_runs(ids, runs, cache);
  } catch (...) {
    cache.truncate(before);
    throw;
  }
}

LOCKSTEP_INLINE Tensor LanguageModel::read_runs(const Tensor& ids,
                                                const std::vector<detail::CachedRun>& runs,
                                                KeyValueCache& cache) {
  std::vector<std::int32_t> own_positions;
  std::vector<std::int32_t> last_tokens;
  for (const detail::CachedRun& run : runs) {
    for (std::size_t left = run.tokens.size(); left > 0; --left) {
      own_positions.push_back(static_cast<std::int32_t>(run.slots.size() - left));
    }
    last_tokens.push_back(static_cast<std::int32_t>(run.tokens.end - 1));
  }
  cache.runs_ = &runs;
  cache.next_ = 0;
  const NoGrad no_grad;
  const auto body = [&] {
    const Tensor hidden = hidden_states(ids, TokenPlaces(cache, {ids.shape(), own_positions}));
    return hidden.defined() ? logits_of(embedding(Tensor({runs.size()}, last_tokens),
                                                  reshape(hidden, {ids.numel(), hidden.size(-1)})))
                            : hidden;
  };
  return through_stages([&] { return call(body); });
}

LOCKSTEP_INLINE LanguageModel::Links LanguageModel::chain_links() {
  Links links{body_.embeddings()};
  for (DecoderLayer* block : body_.blocks) {
    links.push_back({block});
  }
  links.push_back({&body_.norm, &head_});
  return links;
}

LOCKSTEP_INLINE Tensor LanguageModel::run_link(std::size_t link, const Tensor& x,
                                               const TokenPlaces& places) {
  if (link == 0) {
    return body_.embed(x, places);
  }
  if (link > body_.blocks.size()) {
    return logit_scale_ == 1 ? body_.norm(x) : body_.norm(x) * logit_scale_;
  }
  const std::size_t calls = *places.calls_;
  const TokenPlaces& own = link == body_.blocks.size() && places.last_ ? *places.last_ : places;
  const Tensor output = (*body_.blocks[link - 1])(x, own);
  if (places.needs_attend() && *places.calls_ == calls) {
    detail::fail(
        "block ", link - 1, " never called places.attend, so it cannot ",
        places.cache_ != nullptr ? "read the KV cache" : "keep packed documents apart",
        ". Call attend on the TokenPlaces that forward is given, in place of causal_attention");
  }
  return own.all_tokens(output);
}

LOCKSTEP_INLINE Tensor LanguageModel::hidden_states(const Tensor& ids, const TokenPlaces& places) {
  return body_.call([this, ids, places] {
    const Tensor packing[]{places.packed_, places.last_ ? places.last_->needed_.tokens : Tensor()};
    return run_links(
        ids, body_.blocks.size() + 2,
        [&](std::size_t link, const Tensor& x) { return run_link(link, x, places); }, packing);
  });
}

LOCKSTEP_INLINE LanguageModel::Layers LanguageModel::token_layers() {
  return {body_.tokens, head_, body_.tokens.trained_rows, head_rows_};
}

LOCKSTEP_INLINE TokenPlaces LanguageModel::places_of(const Tensor& ids, const Tensor& targets,
                                                     const Tensor& positions) const {
  if (!positions.defined()) {
    return {};
  }
  check_shape(ids);
  if (positions.shape() != ids.shape()) {
    detail::fail("loss: the ids have shape ", detail::describe(ids.shape()),
                 ", but the positions have ", detail::describe(positions.shape()));
  }
  TokenPlaces places(detail::checked_indices("loss", "position", positions, positions_));
  if (skips_uncounted_ && targets.shape() == ids.shape()) {  // `score` refuses another shape.
    places.skip_uncounted(
        detail::checked_indices("loss", "target", targets, vocabulary_, ignored_index));
  }
  return places;
}

LOCKSTEP_INLINE Tensor LanguageModel::score(const Tensor& ids, const Tensor& targets,
                                            const TokenPlaces& places, detail::HeadOutput output) {
  if (!places.packed_.defined()) {
    check(ids, 0);
  }
  if (targets.shape() != ids.shape()) {
    detail::fail(output == detail::HeadOutput::mean_loss ? "loss" : "log_probs",
                 ": the ids have shape ", detail::describe(ids.shape()), ", but the targets have ",
                 detail::describe(targets.shape()));
  }
  const auto body = [this, ids, places, targets, output] {
    const Tensor hidden = hidden_states(ids, places);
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

LOCKSTEP_INLINE Tensor LanguageModel::loss_of(detail::HeadOutput output, const Tensor& hidden,
                                              const Tensor& targets) {
  return head_.call([this, output, targets, hidden] {
    return head_slices_ ? detail::split_head_loss(parallel_, *head_slices_, vocabulary(), hidden,
                                                  targets, output)
                        : detail::head_loss(hidden, head_.operands(), targets, detail::never,
                                            head_rows_, output, logit_cap_);
  });
}

LOCKSTEP_INLINE Tensor LanguageModel::logits_of(const Tensor& hidden) {
  if (!head_rows_.empty()) {
    return head_.call([this, hidden] {
      const Tensor logits = head_.forward(hidden);
      return logit_cap_(
          detail::with_token_logits(logits, detail::TokenLogits::of(hidden, head_rows_)));
    });
  }
  if (!head_slices_) {
    return logit_cap_(head_(hidden));
  }
  return head_.call([this, hidden] {
    return parallel_.join(vocabulary(), {hidden},
                          [&](std::size_t slice, const std::vector<Tensor>& x) {
                            return (*head_slices_)[slice](x[0]);
                          });
  });
}

LOCKSTEP_INLINE void LanguageModel::check_shape(const Tensor& ids) {
  if (ids.shape().size() != 2 || ids.size(1) == 0) {
    detail::fail("a language model reads ids of shape [batch, time], with a time of at least 1, ",
                 "but got ", detail::describe(ids.shape()));
  }
}

LOCKSTEP_INLINE void LanguageModel::check(const Tensor& ids, std::size_t before) const {
  check_shape(ids);
  if (before + ids.size(1) > positions()) {
    detail::fail("a sequence of ", before + ids.size(1), " tokens is longer than the model's ",
                 positions(), " positions");
  }
}

}  // namespace lockstep
