#pragma once

#include <array>
#include <cstring>
#include <exception>
#include <map>
#include <string>

#include "lockstep/comm/group.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void Group::broadcast(void* data, std::size_t count, DType dtype, std::size_t root,
                                      std::string_view label, Where where) {
  Call call{.kind = Collective::broadcast,
            .dtype = dtype,
            .count = count,
            .root = root,
            .label = label,
            .where = where};
  check_root(call, size());
  perform(call, [&] { return copy_from_root(call, data); });
  count_sent(rank() == root ? count * (size() - 1) : 0, dtype);
}

LOCKSTEP_INLINE void Group::all_reduce(void* data, std::size_t count, Reducible type, Op op,
                                       std::string_view label, Where where) {
  const DType dtype = type.dtype;
  Call call{.kind = Collective::all_reduce,
            .dtype = dtype,
            .op = op,
            .fold = type.fold,
            .count = count,
            .label = label,
            .where = where};
  reduce(call, data, count * size_of(dtype) * size() <= note_limit);
  const std::size_t mine = chunk_at(count, size(), rank()).size();
  count_sent((count - mine) + mine * (size() - 1), dtype);
}

LOCKSTEP_INLINE void Group::reduce_scatter(const void* whole, void* chunk, std::size_t count,
                                           Reducible type, Op op, std::string_view label,
                                           Where where) {
  const DType dtype = type.dtype;
  Call call{.kind = Collective::reduce_scatter,
            .dtype = dtype,
            .op = op,
            .senders = size(),
            .window_bytes = default_window_bytes,
            .label = label,
            .where = where};
  check_op(call);
  const std::vector<Range> bounds = chunk_bounds(count, size());
  const std::array parts{ScatterInput{whole, bounds}};
  scatter(call, parts, [&](std::size_t, Range window, std::span<const void* const> copies) {
    const std::array result{element_at(chunk, window.begin - bounds[rank()].begin, dtype)};
    type.fold(copies, result, {0, window.size()}, op);
  });
}

LOCKSTEP_INLINE void Group::all_gather(std::span<const Gathered> parts, DType dtype,
                                       std::string_view label, Where where,
                                       std::size_t window_bytes) {
  Call call{.kind = Collective::all_gather,
            .dtype = dtype,
            .window_bytes = window_bytes,
            .label = label,
            .where = where};
  const Layout layout = lay_out(call, parts);
  perform(call, [&] { return transport().all_gather(call, parts); });
  count_sent(layout.mine * (size() - 1), dtype);
}

LOCKSTEP_INLINE void Group::exchange(std::span<const ScatterInput> parts, DType dtype,
                                     std::size_t senders, std::size_t window_bytes,
                                     const Visit& visit, std::string_view label, Where where) {
  if (senders > size()) {
    fail("exchange at ", where.text(), ": ", senders, " senders among ", size(), " ranks");
  }
  Call call{.kind = Collective::exchange,
            .dtype = dtype,
            .senders = senders,
            .window_bytes = window_bytes,
            .label = label,
            .where = where};
  scatter(call, parts, visit);
}

LOCKSTEP_INLINE Group& Group::split(std::int64_t color, std::int64_t key, Where where) {
  const std::array mine{color, key};
  Call call{.kind = Collective::split, .where = where};
  perform(call, [&] { return transport().meet(call, std::as_bytes(std::span{mine})); });
  std::multimap<std::int64_t, std::size_t> by_key;
  for (std::size_t peer = 0; peer < size(); ++peer) {
    std::array<std::int64_t, 2> theirs{};
    std::memcpy(theirs.data(), transport().note(peer).data(), sizeof theirs);
    if (theirs[0] == color) {
      by_key.emplace(theirs[1], transport().members()[peer]);
    }
  }
  RankList members;
  members.reserve(by_key.size());
  for (const auto& member : by_key) {
    members.push_back(member.second);
  }
  return job().group_of(members);
}

LOCKSTEP_INLINE Group& Group::axis(std::size_t count, std::size_t stride) {
  const std::size_t first = rank() - rank() / stride % count * stride;
  RankList members(count);
  for (std::size_t index = 0; index < count; ++index) {
    members[index] = transport().members()[first + index * stride];
  }
  return job().group_of(members);
}

LOCKSTEP_INLINE void check_counts(std::span<const std::size_t> counts, std::size_t size,
                                  Where where) {
  std::size_t total = 0;
  for (const std::size_t count : counts) {
    total += std::min(count, size + 1);
  }
  if (total != size) {
    fail("all_to_all at ", where.text(), ": the counts do not add up to the span's ", size,
         " elements");
  }
}

// The ranks meet to compare their calls. Each part is then a message, whose two ends compare
// counts.
LOCKSTEP_INLINE void Group::all_to_all(const void* from, std::span<const std::size_t> sent,
                                       void* to, std::span<const std::size_t> received, DType dtype,
                                       std::string_view label, Where where) {
  Call call{.kind = Collective::all_to_all, .dtype = dtype, .label = label, .where = where};
  perform(call, [&] {
    if (sent.size() != size() || received.size() != size()) {
      fail("all_to_all at ", where.text(), ": ", sent.size(), " and ", received.size(),
           " counts for ", size(), " ranks");
    }
    if (sent[rank()] != received[rank()]) {
      fail("all_to_all at ", where.text(), ": rank ", rank(), " sends itself ", sent[rank()],
           " elements, but expects ", received[rank()]);
    }
    return transport().meet(call, {});
  });
  const std::string_view name = label.empty() ? "all_to_all" : label;
  const void* own = nullptr;
  for (std::size_t peer = 0; peer < size(); from = element_at(from, sent[peer++], dtype)) {
    if (peer == rank()) {
      own = from;
    } else {
      send(from, sent[peer], dtype, peer, name, where);
    }
  }
  for (std::size_t peer = 0; peer < size(); to = element_at(to, received[peer++], dtype)) {
    if (peer != rank()) {
      receive(to, received[peer], dtype, peer, name, where);
    } else if (!dry_run()) {
      copy_elements(to, own, received[peer], dtype);
    }
  }
}

LOCKSTEP_INLINE void Group::send(const void* data, std::size_t count, DType dtype, std::size_t to,
                                 std::string_view label, Where where) {
  Call call = message(Collective::send, count, dtype, to, label, where);
  perform(call, [&] {
    transport().send(call, data);
    return true;
  });
  count_sent(count, dtype);
}

LOCKSTEP_INLINE void Group::receive(void* data, std::size_t count, DType dtype, std::size_t from,
                                    std::string_view label, Where where) {
  Call call = message(Collective::receive, count, dtype, from, label, where);
  perform(call, [&] {
    if (const auto sent = transport().receive(call, data)) {
      fail_together(transport(),
                    concat("a message differs between its ends: ", *sent, ", and ",
                           describe_deed(transport().job_rank(), call),
                           ". Messages between two ranks are received in the order sent."));
    }
    return true;
  });
}

LOCKSTEP_INLINE Call Group::message(Collective kind, std::size_t count, DType dtype,
                                    std::size_t peer, std::string_view label, Where where) const {
  if (peer >= size() || peer == rank()) {
    fail(collective_name(kind), " at ", where.text(), ": rank ", rank(), " of ", size(),
         " named rank ", static_cast<std::ptrdiff_t>(peer),
         ", but the other end must be another rank of the group");
  }
  return {.kind = kind,
          .dtype = dtype,
          .count = count,
          .peer = transport().members()[peer],
          .label = label,
          .where = where};
}

LOCKSTEP_INLINE void Group::scatter(Call& call, std::span<const ScatterInput> parts,
                                    const Visit& visit) {
  const Layout layout = lay_out(call, parts);
  // Peers are still reading from this rank, so an exception has to wait for them.
  std::exception_ptr thrown;
  const auto guarded = [&](std::size_t part, Range window, std::span<const void* const> copies) {
    try {
      if (!thrown) {
        visit(part, window, copies);
      }
    } catch (...) {
      thrown = std::current_exception();
    }
  };
  perform(call, [&] {
    const bool agreed = transport().exchange(call, parts, guarded);
    if (thrown) {
      std::rethrow_exception(thrown);
    }
    return agreed;
  });
  count_sent(rank() < call.senders ? call.count - layout.mine : 0, call.dtype);
}

LOCKSTEP_INLINE void Group::count_sent(std::size_t count, DType dtype) {
  bytes_sent_.fetch_add(count * size_of(dtype), std::memory_order_relaxed);
  if (&job().whole() != this) {
    job().whole().count_sent(count, dtype);
  }
}

}  // namespace lockstep::detail
