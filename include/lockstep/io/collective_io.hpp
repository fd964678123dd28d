#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "lockstep/comm/group.hpp"
#include "lockstep/nn/module.hpp"
#include "lockstep/optim/placement.hpp"

namespace lockstep::detail {

/// Coordinates file I/O among the ranks that share a model, or runs it on this thread if the model
/// is not sharded. An error on one rank is raised on all, so that none is left waiting.
class CollectiveIo {
 public:
  /// `call` names the public function, for the error if some rank does not call it.
  CollectiveIo(const Module& model, const std::string& call);

  std::size_t rank() const { return group_ != nullptr ? group_->rank() : 0; }
  std::size_t size() const { return group_ != nullptr ? group_->size() : 1; }

  /// See `CommOptions::shared_files`.
  bool shared_files() const { return group_ == nullptr || group_->shared_files(); }
  bool sees_files() const { return shared_files() || rank() == 0; }

  /// This rank's share of `count` elements that every rank of its ZeRO group holds. Without shared
  /// files the group's first rank takes all, so that rank 0 is never sent what it has.
  Range share_of(std::size_t count) const;

  /// Broadcasts `text` from rank `root`.
  std::string share(std::string text, std::size_t root = 0) const;

  /// Every rank's `text` on rank 0, and nothing on the others.
  std::vector<std::string> gather(const std::string& text) const;

  /// Copies `bytes` from one rank to another. On any third rank it does nothing.
  void pass(std::span<std::byte> bytes, std::size_t from, std::size_t to) const;

  void agree_on(const std::string& what, const std::string& lines) const;

  /// Runs `work`, which must not communicate. If it throws anywhere, every rank gets the cause.
  std::optional<std::string> attempt(const std::function<void()>& work) const;

  /// Like `attempt`, but every rank throws. The ranks stay in step, so they may catch it and go on.
  void each(const std::function<void()>& work) const;

  /// `each`, with work for rank 0 only.
  void first(const std::function<void()>& work) const;

  /// Runs `write`, which changes this rank's shards, then updates every rank's copy of the weights.
  void set_weights(const std::function<void()>& write) const;

 private:
  std::string label_;
  std::vector<Parameter> parameters_;
  Group* group_ = nullptr;
  Group* shards_ = nullptr;
};

/// As `piece_of`, but whole and `replicated` wherever this rank has all the weights at full
/// precision, as it does in stages 1 and 2.
Piece widest_piece_of(const Parameter& parameter);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/io/collective_io.ipp"
#endif
