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

#include "lockstep/dist/take_over.hpp"
#include "lockstep/optim/plain.hpp"

namespace lockstep::detail {

/// The ranks that hold a model: those of its DDP or ZeRO optimizer, or this thread alone. Files
/// fail on one rank at a time, so this is also where one rank's failure becomes everyone's.
class CollectiveIo {
 public:
  /// `call` is the public function at work, which errors about a missing rank will name.
  CollectiveIo(const Module& model, const std::string& call)
      : label_(call + ", which every rank must call") {
    for (const Parameter& parameter : model.parameters()) {
      const std::shared_ptr<Engine> engine = engine_of({parameter});
      if (engine && std::find(engines_.begin(), engines_.end(), engine) == engines_.end()) {
        engines_.push_back(engine);
      }
    }
    if (!engines_.empty()) {
      group_ = &engines_.front()->group();
      group_->barrier(label_, caller());
    }
  }

  std::size_t rank() const { return group_ != nullptr ? group_->rank() : 0; }
  std::size_t size() const { return group_ != nullptr ? group_->size() : 1; }

  /// The `text` of rank `root`.
  std::string share(std::string text, std::size_t root = 0) const {
    if (group_ != nullptr) {
      group_->broadcast_control(text, root, label_, caller());
    }
    return text;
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
  void set_weights(std::function<void()> write) const {
    for (const std::shared_ptr<Engine>& engine : engines_) {
      write = [&engine, inner = std::move(write)] { engine->set_weights(inner); };
    }
    write();
  }

  /// Where this rank has its part of a parameter at full precision.
  static Piece piece(const Parameter& parameter) {
    const std::shared_ptr<Engine> engine = engine_of({parameter});
    return engine ? engine->piece(parameter) : InParameters().piece(parameter);
  }

 private:
  std::string label_;
  std::vector<std::shared_ptr<Engine>> engines_;
  Group* group_ = nullptr;
};

using Holders = CollectiveIo;

}  // namespace lockstep::detail
