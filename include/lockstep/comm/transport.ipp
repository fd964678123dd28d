#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <utility>

#include "lockstep/comm/transport.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/core/random.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void check_options(const CommOptions& options) {
  if (!(options.timeout > 0)) {
    fail("the timeout must be above 0 seconds, but it is ", options.timeout);
  }
}

LOCKSTEP_INLINE void* element_at(void* data, std::size_t index, DType dtype) {
  return static_cast<std::byte*>(data) + index * size_of(dtype);
}

LOCKSTEP_INLINE const void* element_at(const void* data, std::size_t index, DType dtype) {
  return static_cast<const std::byte*>(data) + index * size_of(dtype);
}

LOCKSTEP_INLINE void copy_elements(void* to, const void* from, std::size_t count, DType dtype) {
  if (count > 0 && to != from) {
    std::memcpy(to, from, count * size_of(dtype));
  }
}

LOCKSTEP_INLINE bool Failure::record(const std::string& message) {
  const std::lock_guard lock(mutex_);
  if (happened_) {
    return false;
  }
  message_ = message;
  happened_ = true;
  return true;
}

LOCKSTEP_INLINE void Failure::throw_if_happened() const {
  if (happened_) {
    throw Error(message_);
  }
}

LOCKSTEP_INLINE Transport::Transport(RankList members, std::size_t job_rank, std::size_t job_size,
                                     const CommOptions& settings)
    : members_(std::move(members)),
      rank_(static_cast<std::size_t>(std::find(members_.begin(), members_.end(), job_rank) -
                                     members_.begin())),
      whole_job_(members_ == all_ranks(job_size)),
      options_(settings) {
  for (const std::size_t member : members_) {
    id_ = scramble(id_ + 1) ^ member;
  }
}

LOCKSTEP_INLINE void Transport::fold_notes(const Call& call, void* data) {
  for (std::size_t peer = 0; peer < size(); ++peer) {
    notes_[peer] = note(peer).data();
  }
  call.fold(notes_, std::array{data}, {0, call.count}, call.op);
}

LOCKSTEP_INLINE double Transport::timeout_of(const Call& call) const {
  // NOLINTNEXTLINE(bugprone-narrowing-conversions): it takes infinity for one.
  return call.kind == Collective::finish ? forever : timeout();
}

LOCKSTEP_INLINE RankList Transport::missing() const {
  RankList ranks;
  for (std::size_t peer = 0; peer < size(); ++peer) {
    if (!arrived(peer)) {
      ranks.push_back(members_[peer]);
    }
  }
  return ranks;
}

LOCKSTEP_INLINE Wait Transport::meeting_wait(const Call& call) const {
  return {call, job_rank(), !whole_job_, [this] {
            const RankList ranks = missing();
            return ranks.empty() ? std::nullopt : std::optional(ranks.front());
          }};
}

}  // namespace lockstep::detail
