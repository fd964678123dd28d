#pragma once

#include <utility>

#include "lockstep/comm/transport.hpp"
#include "lockstep/core/context.hpp"
#include "lockstep/core/worker.hpp"

namespace lockstep {
namespace detail {
class CallQueue;
}

/// A collective that is under way. Leave its buffers alone until `wait` returns.
class [[nodiscard]] Request {
 public:
  /// Nothing to wait for.
  Request() = default;
  Request(Request&&) noexcept = default;
  Request& operator=(Request&& other) noexcept {
    settle();
    done_ = std::move(other.done_);
    transport_ = other.transport_;
    return *this;
  }

  /// Waits without throwing. An error is not lost: the rank's next collective throws it.
  ~Request() { settle(); }

  /// Returns when the collective is complete, or throws its error. Waiting again does nothing.
  void wait() {
    settle();
    if (done_.valid()) {
      std::exchange(done_, {}).get();
    }
  }

 private:
  friend class detail::CallQueue;

  Request(detail::Completion done, detail::Transport& transport)
      : done_(std::move(done)), transport_(&transport) {}

  void settle() noexcept {
    if (!done_.valid() || done_.ready()) {
      return;
    }
    const detail::Timed timed(detail::Activity::waiting, "wait");
    transport_->set_main_thread_idle(true);
    done_.wait();
    transport_->set_main_thread_idle(false);
  }

  detail::Completion done_;
  detail::Transport* transport_ = nullptr;  // Lives at least until `done_` is ready.
};

}  // namespace lockstep
