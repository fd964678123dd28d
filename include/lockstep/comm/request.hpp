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
  Request& operator=(Request&& other) noexcept;

  /// Waits without throwing. An error is not lost: the rank's next collective throws it.
  ~Request() { settle(); }

  /// Returns when the collective is complete, or throws its error. Waiting again does nothing.
  void wait();

 private:
  friend class detail::CallQueue;

  Request(detail::Completion done, detail::Transport& transport)
      : done_(std::move(done)), transport_(&transport) {}

  void settle() noexcept;

  detail::Completion done_;
  detail::Transport* transport_ = nullptr;  // Lives at least until `done_` is ready.
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/comm/request.ipp"
#endif
