#pragma once

#include <algorithm>
#include <numeric>
#include <utility>

#include "lockstep/comm/call.hpp"
#include "lockstep/core/error.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/core/light/lookup.hpp"
#include "lockstep/core/random.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE RankList all_ranks(std::size_t size) {
  RankList ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

LOCKSTEP_INLINE void check_root(const Call& call, std::size_t ranks) {
  if (call.root >= ranks) {
    fail(collective_name(call.kind), " at ", call.where.text(), ": the root is ",
         static_cast<std::ptrdiff_t>(call.root), ", but the ranks are 0 to ", ranks - 1);
  }
}

LOCKSTEP_INLINE void check_op(const Call& call) {
  const bool integers =
      call.dtype == DType::int32 || call.dtype == DType::int64 || call.dtype == DType::uint8;
  if (call.op == Op::mean && integers) {
    fail(collective_name(call.kind), " at ", call.where.text(), ": a mean of ", call.dtype,
         " values need not be whole. Use Op::sum and divide.");
  }
}

LOCKSTEP_INLINE std::uint64_t fingerprint_of(const Call& call, bool with_label) {
  const Collective kind = call.kind == Collective::receive ? Collective::send : call.kind;
  std::uint64_t hash = static_cast<std::uint64_t>(kind) << 16U |
                       static_cast<std::uint64_t>(call.dtype) << 8U |
                       static_cast<std::uint64_t>(call.op);
  const auto mix = [&](std::uint64_t value) { hash = scramble(hash + 1) ^ value; };
  mix(call.count);
  mix(call.root << 32U | call.senders);
  mix(call.window_bytes);
  for (const Range& chunk : call.bounds) {
    mix(chunk.begin);
    mix(chunk.end);
  }
  mix(with_label ? hash_text(call.label) : 0);
  return hash;
}

LOCKSTEP_INLINE std::string describe_operation(const Call& call) {
  const std::string elements = concat(call.count, " x ", call.dtype);
  std::string arguments;
  switch (call.kind) {
    case Collective::broadcast:
      arguments = concat("root ", call.root, ", ", elements);
      break;
    case Collective::all_reduce:
    case Collective::reduce_scatter:
    case Collective::all_reduce_control:
      arguments = concat(op_name(call.op), ", ", elements);
      break;
    case Collective::all_gather:
      arguments = elements;
      break;
    case Collective::exchange:
      arguments = concat(elements, " from ", call.senders, call.senders == 1 ? " rank" : " ranks");
      break;
    case Collective::all_to_all:
      arguments = concat(call.dtype);
      break;
    case Collective::broadcast_control:
      arguments = concat("root ", call.root);
      break;
    case Collective::send:
    case Collective::receive:
      arguments =
          concat(elements, call.kind == Collective::send ? " to" : " from", " rank ", call.peer);
      break;
    default:
      break;
  }
  return concat(collective_name(call.kind), '(', arguments, ')', call.label.empty() ? "" : " for ",
                call.label);
}

LOCKSTEP_INLINE std::string describe_call(const Call& call, bool with_layout) {
  if (call.kind == Collective::finish) {
    return "returned early";
  }
  std::string text = concat("called ", describe_operation(call), " at ", call.where.text());
  if (with_layout) {
    text += call.window_bytes == 0 ? "" : concat(" in windows of ", call.window_bytes, " bytes");
    text += " with the chunks";
    for (const Range& chunk : call.bounds) {
      text += concat(" [", chunk.begin, ", ", chunk.end, ')');
    }
  }
  return text;
}

LOCKSTEP_INLINE std::string describe_deed(std::size_t rank, const Call& call) {
  return concat("rank ", rank, ' ', describe_call(call));
}

LOCKSTEP_INLINE std::string name_call(const Call& call) {
  return call.kind == Collective::receive ? "a receive" : concat("collective ", call.number);
}

LOCKSTEP_INLINE std::string name_ranks(const RankList& unsorted) {
  RankList ranks = argsort(unsorted);
  for (std::size_t& rank : ranks) {
    rank = unsorted[rank];
  }
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (std::size_t first = 0; first < ranks.size();) {
    std::size_t last = first;
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) {
      ++last;
    }
    last = last >= first + 2 ? last : first;
    const char* const separator = last + 1 == ranks.size() ? " and " : ", ";
    text += concat(first == 0 ? "" : separator, ranks[first]);
    if (last != first) {
      text += concat(" to ", ranks[last]);
    }
    first = last + 1;
  }
  return text;
}

LOCKSTEP_INLINE std::string name_sides(const LightVector<std::string_view>& deeds,
                                       const RankList& members) {
  constexpr std::size_t most_sides = 8;
  struct Side {
    std::string_view deed;
    RankList ranks;
  };
  LightVector<Side> sides;
  std::vector<std::size_t> others;
  for (std::size_t rank = 0; rank < deeds.size(); ++rank) {
    if (Side* const side =
            first_where(sides, [&](const Side& known) { return known.deed == deeds[rank]; })) {
      side->ranks.push_back(members[rank]);
    } else if (sides.size() < most_sides) {
      sides.push_back({deeds[rank], {members[rank]}});
    } else {
      others.push_back(members[rank]);
    }
  }
  std::string text;
  for (const auto& [deed, ranks] : sides) {
    text += concat(text.empty() ? "" : ", ", name_ranks(ranks), ' ', deed);
  }
  return others.empty() ? text : concat(text, ", with more differences on ", name_ranks(others));
}

LOCKSTEP_INLINE std::string describe_timeout(const Call& call, std::size_t rank, double seconds,
                                             std::string_view option,
                                             const std::vector<std::size_t>& missing) {
  return concat(name_call(call), " timed out after ", seconds, " s: ", describe_deed(rank, call),
                ", but ", name_ranks(missing),
                call.kind == Collective::receive ? " sent nothing" : " never arrived",
                ". If ranks can be that far apart, raise ", option, '.');
}

}  // namespace lockstep::detail
