#pragma once

#include <cstdint>
#include <span>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/models/classifier.hpp"
#include "lockstep/models/projection.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE Tensor pooled_tokens(const Tensor& x, const std::vector<Range>& texts, bool last) {
  std::vector<std::int32_t> tokens;
  tokens.reserve(texts.size());
  for (const Range text : texts) {
    tokens.push_back(static_cast<std::int32_t>(last ? text.end - 1 : text.begin));
  }
  return embedding(Tensor({1, tokens.size()}, tokens), reshape(x, {x.size(1), x.size(2)}));
}

inline void require_rows_of_ids(const Tensor& ids) {
  if (ids.shape().size() != 2 || ids.numel() == 0) {
    fail("a classifier reads ids of shape [batch, time], with at least one id, but got ",
         describe(ids.shape()));
  }
}

}  // namespace detail

LOCKSTEP_INLINE Classifier::Classifier(std::vector<std::string> labels, std::size_t positions)
    : labels_(std::move(labels)), positions_(positions) {
  if (labels_.size() < 2) {
    detail::fail("a classifier needs at least 2 labels, but got ", labels_.size());
  }
}

LOCKSTEP_INLINE void Classifier::recompute_blocks(bool on) {
  for (Module& block : blocks()) {
    block.set_recompute(on);
  }
}

LOCKSTEP_INLINE Tensor Classifier::forward(const Tensor& ids) {
  detail::require_rows_of_ids(ids);
  std::vector<std::int32_t> places(ids.numel());
  for (std::size_t token = 0; token < places.size(); ++token) {
    places[token] = static_cast<std::int32_t>(token % ids.size(1));
  }
  return logits(ids, Tensor(ids.shape(), places));
}

LOCKSTEP_INLINE Tensor Classifier::logits(const Tensor& ids, const Tensor& positions) {
  detail::require_rows_of_ids(ids);
  if (positions.shape() != ids.shape()) {
    detail::fail("logits: the ids have shape ", detail::describe(ids.shape()),
                 ", but the positions have ", detail::describe(positions.shape()));
  }
  const Shape shape{1, ids.numel()};
  const Tensor checked = detail::checked_indices("logits", "position", positions, positions_);
  detail::PackedTexts row{reshape(ids, shape), reshape(checked, shape), {}};
  const std::span<const std::int32_t> places = checked.values<std::int32_t>();
  for (std::size_t token = 0; token < places.size(); ++token) {
    if (places[token] == 0) {
      row.texts.push_back({token, token});
    } else if (token % ids.size(1) == 0 || places[token] != places[token - 1] + 1) {
      detail::fail("logits: token ", token % ids.size(1), " of row ", token / ids.size(1),
                   " has position ", places[token], ", but each text's must count up from 0");
    }
    ++row.texts.back().end;
  }
  return call([this, row] { return reshape(logits_of(row), {row.texts.size(), labels_.size()}); });
}

LOCKSTEP_INLINE DecoderClassifier::DecoderClassifier(const DecoderParts& parts,
                                                     std::vector<std::string> labels)
    : Classifier(std::move(labels), parts.positions),
      skips_uncounted_(parts.skips_uncounted),
      body_(add_module<detail::DecoderBody>(parts.names.body, parts)),
      head_(add_module<detail::TaskHead>("score", parts.width, this->labels().size(), false)) {
  detail::start_normal(head_, parts.init_deviation);
}

LOCKSTEP_INLINE Tensor DecoderClassifier::logits_of(const detail::PackedTexts& row) {
  TokenPlaces places(row.positions);
  if (skips_uncounted_) {
    std::vector<std::int32_t> targets(row.ids.numel(), ignored_index);
    for (const Range text : row.texts) {
      targets[text.end - 1] = 0;
    }
    places.skip_uncounted(Tensor(row.ids.shape(), targets));
  }
  return head_(body_.call([this, row, places] {
    Tensor x = body_.embed(row.ids, places);
    for (DecoderLayer* block : body_.blocks) {
      const std::size_t calls = *places.calls_;
      x = (*block)(x, block == body_.blocks.back() && places.last_ ? *places.last_ : places);
      if (*places.calls_ == calls) {
        detail::fail("a block never called places.attend, so it cannot keep packed texts apart");
      }
    }
    return body_.norm(places.last_ ? x : detail::pooled_tokens(x, row.texts, true));
  }));
}

}  // namespace lockstep
