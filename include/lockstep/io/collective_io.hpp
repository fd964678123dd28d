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

/// Reading and writing by all the ranks that a model is sharded over, or by this thread alone.
/// Files fail on one rank at a time, so this is also where one rank's failure becomes everyone's.
class CollectiveIo {
 public:
  /// `call` is the public function at work, which errors about a missing rank will name.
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

  /// This rank's part of `count` things that all the ranks which shard the same weights have.
  Range share_of(std::size_t count) const {
    return shards_ != nullptr ? chunk_at(count, shards_->size(), shards_->rank())
                              : chunk_at(count, size(), rank());
  }

  /// The `text` of rank `root`.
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

  /// The same, but every rank throws. They can all catch that, and go on working together.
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

  /// Runs `write`, which changes the pieces' weights, and makes every rank's model follow them.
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
