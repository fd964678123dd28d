#pragma once

// What a rank says it is doing when it enters a collective. Ranks compare only fingerprints of
// their calls; words are made when the fingerprints differ.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/comm/fold.hpp"
#include "lockstep/core/dtype.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/core/where.hpp"

namespace lockstep::detail {

using RankList = std::vector<std::size_t>;

RankList all_ranks(std::size_t size);

enum class Collective : std::uint8_t {
  barrier,
  broadcast,
  all_reduce,
  reduce_scatter,
  all_gather,
  exchange,
  all_to_all,
  all_reduce_control,
  broadcast_control,
  gather_control,
  agree_on,
  split,
  send,
  receive,
  finish  ///< Returning from the rank's function, so that returning early is one more mismatch.
};

constexpr std::string_view collective_name(Collective kind) {
  constexpr std::array<std::string_view, 15> names{"barrier",
                                                   "broadcast",
                                                   "all_reduce",
                                                   "reduce_scatter",
                                                   "all_gather",
                                                   "reduce_scatter",
                                                   "all_to_all",
                                                   "all_reduce_control",
                                                   "broadcast_control",
                                                   "gather_control",
                                                   "agree_on",
                                                   "split",
                                                   "send",
                                                   "receive",
                                                   "finish"};
  return names.at(static_cast<std::size_t>(kind));
}

/// FNV-1a. Unlike `std::hash`, it is the same in every process.
constexpr std::uint64_t hash_text(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325U;
  for (const char letter : text) {
    hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001b3U;
  }
  return hash;
}

struct Call {
  Collective kind = Collective::barrier;
  DType dtype = DType::uint8;
  Op op = Op::sum;
  FoldRanks fold = nullptr;  ///< Set for a reduction.
  std::size_t count = 0;
  std::size_t root = 0;
  std::size_t peer = 0;  ///< The other end of a message, as a rank of the job.
  std::size_t senders = 0;
  std::size_t window_bytes = 0;
  std::span<const Range> bounds = {};  ///< Every rank's chunk of every part, part after part.
  std::string_view label = {};
  Where where = {};
  std::uint64_t number = 0;  ///< Counts this rank's collectives on the group from 1.
  std::uint64_t fingerprint = 0;
};

void check_root(const Call& call, std::size_t ranks);
void check_op(const Call& call);

/// A `receive` has the fingerprint of the `send` that it expects.
std::uint64_t fingerprint_of(const Call& call, bool with_label);

/// "all_reduce(sum, 1024 x float32) for blocks.0"
std::string describe_operation(const Call& call);

/// What follows a rank's name in an error. The layout is long, so it is given only on request.
std::string describe_call(const Call& call, bool with_layout = false);

/// "rank 2 called barrier() at train.cpp:57"
std::string describe_deed(std::size_t rank, const Call& call);

std::string name_call(const Call& call);

/// "rank 2", "ranks 0 and 3" or "ranks 0, 2 to 6 and 9".
std::string name_ranks(const RankList& unsorted);

/// "rank 0 did this, ranks 1 to 3 did that", where `deeds[i]` is what `members[i]` did.
std::string name_sides(const LightVector<std::string_view>& deeds, const RankList& members);

std::string describe_timeout(const Call& call, std::size_t rank, double seconds,
                             std::string_view option, const std::vector<std::size_t>& missing);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/comm/call.ipp"
#endif
