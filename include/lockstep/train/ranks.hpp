#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "lockstep/comm/comm.hpp"

namespace lockstep {

namespace detail {

struct AnyBackend {};

}  // namespace detail

/// A `Comm` of either backend, so that code which takes one is compiled once. It is a handle: a
/// copy stands for the same rank, and none may outlive `launch`.
class Ranks : public Comm<detail::AnyBackend> {
 public:
  template <class Backend>
  Ranks(const Comm<Backend>& comm) : Comm(comm.group()) {}
  Ranks(const Ranks& other) : Comm(other.group()) {}
  Ranks& operator=(const Ranks&) = delete;
  ~Ranks() = default;
};

/// For each of `mine`, whether it is true on any rank. Signals and clocks differ between ranks, yet
/// all must act on them at the same step. Every rank must call it. It adds nothing to `bytes_sent`.
template <std::size_t Count>
std::array<bool, Count> any_rank(const Ranks& ranks, const std::array<bool, Count>& mine,
                                 detail::Where where = {}) {
  std::array<std::int64_t, Count> votes{};
  for (std::size_t index = 0; index < Count; ++index) {
    votes[index] = mine[index] ? 1 : 0;
  }
  ranks.group().all_reduce_control(votes, Op::max, "any_rank", where);
  std::array<bool, Count> any{};
  for (std::size_t index = 0; index < Count; ++index) {
    any[index] = votes[index] != 0;
  }
  return any;
}

inline bool any_rank(const Ranks& ranks, bool mine, detail::Where where = {}) {
  return any_rank(ranks, std::array{mine}, where)[0];
}

}  // namespace lockstep
