#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/dist/detail/registry.hpp"
#include "lockstep/io/collective_io.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE CollectiveIo::CollectiveIo(const Module& model, const std::string& call)
    : label_(call + ", which every rank must call"), parameters_(model.parameters()) {
  for (const Parameter& parameter : parameters_) {
    group_ = group_ != nullptr ? group_ : group_of(parameter);
  }
  if (group_ != nullptr) {
    group_->barrier(label_, caller());
  }
  for (const Placed& part : group_by_placement(parameters_)) {
    if (const std::shared_ptr<ShardState> sharded = shard_state_of(part.parameters.front())) {
      sharded->synchronise_buffers();
      shards_ = shards_ != nullptr ? shards_ : sharded->groups().shards;
    }
  }
}

LOCKSTEP_INLINE Range CollectiveIo::share_of(std::size_t count) const {
  const std::size_t ranks = shards_ != nullptr ? shards_->size() : size();
  const std::size_t place = shards_ != nullptr ? shards_->rank() : rank();
  return shared_files() ? chunk_at(count, ranks, place) : Range{0, place == 0 ? count : 0};
}

LOCKSTEP_INLINE std::string CollectiveIo::share(std::string text, std::size_t root) const {
  if (group_ != nullptr) {
    group_->broadcast_control(text, root, label_, caller());
  }
  return text;
}

LOCKSTEP_INLINE std::vector<std::string> CollectiveIo::gather(const std::string& text) const {
  return group_ != nullptr ? group_->gather_control(text, label_, caller()) : std::vector{text};
}

LOCKSTEP_INLINE void CollectiveIo::pass(std::span<std::byte> bytes, std::size_t from,
                                        std::size_t to) const {
  if (rank() == from) {
    group_->send(bytes.data(), bytes.size(), DType::uint8, to, label_, caller());
  } else if (rank() == to) {
    group_->receive(bytes.data(), bytes.size(), DType::uint8, from, label_, caller());
  }
}

LOCKSTEP_INLINE void CollectiveIo::agree_on(const std::string& what,
                                            const std::string& lines) const {
  if (group_ != nullptr) {
    group_->agree_on(what, lines, caller());
  }
}

LOCKSTEP_INLINE std::optional<std::string> CollectiveIo::attempt(
    const std::function<void()>& work) const {
  std::array first_failed{static_cast<std::int64_t>(size())};
  std::string cause;
  try {
    work();
  } catch (...) {
    cause = current_cause();
    first_failed[0] = static_cast<std::int64_t>(rank());
  }
  if (group_ != nullptr) {
    group_->all_reduce_control(first_failed, Op::min, label_, caller());
  }
  const auto failed = static_cast<std::size_t>(first_failed[0]);
  return failed == size() ? std::nullopt : std::optional(share(cause, failed));
}

LOCKSTEP_INLINE void CollectiveIo::each(const std::function<void()>& work) const {
  if (const std::optional<std::string> cause = attempt(work)) {
    fail(*cause);
  }
}

LOCKSTEP_INLINE void CollectiveIo::first(const std::function<void()>& work) const {
  each([&] {
    if (rank() == 0) {
      work();
    }
  });
}

LOCKSTEP_INLINE void CollectiveIo::set_weights(const std::function<void()>& write) const {
  detail::set_weights(parameters_, write);
}

LOCKSTEP_INLINE Piece widest_piece_of(const Parameter& parameter) {
  Piece piece = piece_of(parameter);
  const std::shared_ptr<ShardState> sharded = shard_state_of(parameter);
  if (sharded && !piece.replicated && !piece.absent &&
      !sharded->weights().home_of(parameter).unit->policy().reshards()) {
    sharded->weights().home_of(parameter).unit->wait();  // For the last update's all-gather.
    const Values& values = Access::values(parameter);
    piece.range = {0, stored_size(parameter)};
    piece.weights = Address{parameter.dtype(), values.storage->data()} + values.offset;
    piece.replicated = true;
  }
  return piece;
}

}  // namespace lockstep::detail
