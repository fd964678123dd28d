#pragma once

#include "lockstep/chat/jinja/limits.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep::detail::jinja {

LOCKSTEP_INLINE Level::Level(std::size_t& depth, std::size_t limit) : depth_(depth) {
  if (depth_ == limit) {
    fail("the template nests deeper than the limit of ", limit, " levels");
  }
  ++depth_;
}

LOCKSTEP_INLINE void Budget::step() {
  if (++steps_ > most_steps_) {
    fail("the template takes more than the limit of ", most_steps_, " steps");
  }
}

LOCKSTEP_INLINE void Budget::spend(std::size_t bytes, std::size_t times) {
  if (bytes != 0 && times > (most_bytes_ - bytes_) / bytes) {
    fail("the template handles more than the limit of ", most_bytes_, " bytes");
  }
  bytes_ += bytes * times;
}

}  // namespace lockstep::detail::jinja
