#pragma once

// Messages between threads, from their `send` to their `receive`.

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "lockstep/core/light/vector.hpp"
#include "lockstep/core/storage.hpp"

namespace lockstep::detail {

class Inboxes {
 public:
  /// A sender and a group. The messages of one route arrive in the order sent.
  using Route = std::pair<std::size_t, std::uint64_t>;

  struct Message {
    Route route;
    std::uint64_t fingerprint = 0;
    std::string description;
    std::unique_ptr<Scratch<std::byte>> contents;  ///< Charged to the sender.
  };

  explicit Inboxes(std::size_t ranks) : inboxes_(ranks) {}

  void post(std::size_t rank, Message message) {
    const std::lock_guard lock(mutex_);
    inboxes_[rank].push_back(std::move(message));
  }

  bool has(std::size_t rank, Route route) {
    const std::lock_guard lock(mutex_);
    return find(rank, route) != inboxes_[rank].end();
  }

  /// There must be one.
  Message take(std::size_t rank, Route route) {
    const std::lock_guard lock(mutex_);
    const auto place = find(rank, route);
    Message message = std::move(*place);
    inboxes_[rank].erase(place);
    return message;
  }

  std::optional<std::string> describe_oldest(std::size_t rank) {
    const std::lock_guard lock(mutex_);
    if (inboxes_[rank].empty()) {
      return {};
    }
    return inboxes_[rank].front().description;
  }

 private:
  std::list<Message>::iterator find(std::size_t rank, Route route) {
    auto place = inboxes_[rank].begin();
    while (place != inboxes_[rank].end() && place->route != route) {
      ++place;
    }
    return place;
  }

  std::mutex mutex_;
  LightVector<std::list<Message>> inboxes_;
};

}  // namespace lockstep::detail
