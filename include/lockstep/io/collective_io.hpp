#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/dist/detail/registry.hpp"
#include "lockstep/optim/plain.hpp"

namespace lockstep::detail {

/// Coordinates file I/O among the ranks that share a model, or runs it on this thread if the model
/// is not sharded. An error on one rank is raised on all, so that none is left waiting.
class CollectiveIo {
 public:
  /// `call` names the public function, for the error if some rank does not call it.
  CollectiveIo(const Module& model, const std::string& call)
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

  std::size_t rank() const { return group_ != nullptr ? group_->rank() : 0; }
  std::size_t size() const { return group_ != nullptr ? group_->size() : 1; }

  /// This rank's share of `count` elements that every rank of its ZeRO group holds.
  Range share_of(std::size_t count) const {
    return shards_ != nullptr ? chunk_at(count, shards_->size(), shards_->rank())
                              : chunk_at(count, size(), rank());
  }

  /// Broadcasts `text` from rank `root`.
  std::string share(std::string text, std::size_t root = 0) const {
    if (group_ != nullptr) {
      group_->broadcast_control(text, root, label_, caller());
    }
    return text;
  }

  /// Every rank's `text` on rank 0, and nothing on the others.
  std::vector<std::string> gather(const std::string& text) const {
    return group_ != nullptr ? group_->gather_control(text, label_, caller()) : std::vector{text};
  }

  void agree_on(const std::string& what, const std::string& lines) const {
    if (group_ != nullptr) {
      group_->agree_on(what, lines, caller());
    }
  }

  /// Runs `work`, which must not communicate. If it throws anywhere, every rank gets the cause.
  std::optional<std::string> attempt(const std::function<void()>& work) const {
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

  /// Like `attempt`, but every rank throws. The ranks stay in step, so they may catch it and go on.
  void each(const std::function<void()>& work) const {
    if (const std::optional<std::string> cause = attempt(work)) {
      fail(*cause);
    }
  }

  /// `each`, with work for rank 0 only.
  void first(const std::function<void()>& work) const {
    each([&] {
      if (rank() == 0) {
        work();
      }
    });
  }

  /// Runs `write`, which changes this rank's shards, then updates every rank's copy of the weights.
  void set_weights(const std::function<void()>& write) const {
    detail::set_weights(parameters_, write);
  }

 private:
  std::string label_;
  std::vector<Parameter> parameters_;
  Group* group_ = nullptr;
  Group* shards_ = nullptr;
};

}  // namespace lockstep::detail
