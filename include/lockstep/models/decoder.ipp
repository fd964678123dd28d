#pragma once

#include "lockstep/core/inline.hpp"
#include "lockstep/models/decoder.hpp"
#include "lockstep/models/projection.hpp"

namespace lockstep {

LOCKSTEP_INLINE Tensor DecoderLayer::operator()(const Tensor& input, const TokenPlaces& places,
                                                detail::Where where) {
  return detail::ModuleAccess::call_on(
      *this, input, [this, places](const Tensor& x) { return forward(x, places); }, where);
}

namespace detail {

LOCKSTEP_INLINE DecoderBody::DecoderBody(const DecoderParts& parts)
    : tokens(add_module<TokenTable>(parts.names.tokens, parts.vocabulary, parts.width,
                                    parts.padding_token)),
      positions(parts.names.positions.empty()
                    ? nullptr
                    : &add_module<Embedding>(parts.names.positions, parts.positions, parts.width)),
      inputs(parts.inputs ? &add_module("", parts.inputs()) : nullptr),
      list(add_module<ModuleList>(parts.names.blocks)),
      norm(add_module(parts.names.norm, given(parts.norm, "norm")(parts.width))),
      scale_(parts.embedding_scale),
      dropout_(parts.embedding_dropout) {
  start_normal(tokens, parts.init_deviation);
  if (positions != nullptr) {
    start_normal(*positions, parts.init_deviation);
  }
  DecoderParts noted = parts;
  note_splits(noted.attention, "attention");
  note_splits(noted.mlp, "mlp");
  for (std::size_t layer = 0; layer < parts.layers; ++layer) {
    blocks.push_back(&list.add(given(parts.block, "block")(noted, layer)));
  }
}

LOCKSTEP_INLINE LightVector<Module*> DecoderBody::embeddings() const {
  LightVector<Module*> layers{&tokens, positions, inputs};
  layers.erase_if([](const Module* layer) { return layer == nullptr; });
  return layers;
}

LOCKSTEP_INLINE Tensor DecoderBody::embed(const Tensor& ids, const TokenPlaces& places) {
  Tensor x = scale_ == 1 ? tokens(ids) : tokens(ids) * scale_;
  if (positions != nullptr) {
    x = x + (*positions)(places.positions(ids.size(1)));
  }
  x = dropout(x, dropout_, training());
  return inputs == nullptr ? x : inputs->call([this, ids, x] { return inputs->extend(ids, x); });
}

LOCKSTEP_INLINE void DecoderBody::split_blocks(const TensorParallel& parallel) {
  for (const auto& [module, rule] : splits_) {
    split_module(*module, rule, parallel);
  }
}

}  // namespace detail

}  // namespace lockstep
