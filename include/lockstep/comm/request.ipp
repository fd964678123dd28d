#pragma once

#include "lockstep/comm/request.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep {

LOCKSTEP_INLINE Request& Request::operator=(Request&& other) noexcept {
  settle();
  done_ = std::move(other.done_);
  transport_ = other.transport_;
  return *this;
}

LOCKSTEP_INLINE void Request::wait() {
  settle();
  if (done_.valid()) {
    std::exchange(done_, {}).get();
  }
}

LOCKSTEP_INLINE void Request::settle() noexcept {
  if (!done_.valid() || done_.ready()) {
    return;
  }
  const detail::Timed timed(detail::Activity::waiting, "wait");
  transport_->set_main_thread_idle(true);
  done_.wait();
  transport_->set_main_thread_idle(false);
}

}  // namespace lockstep
