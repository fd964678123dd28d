#pragma once

// The collectives and messages that move data, with neither the element type nor the backend in
// their types. This is where their bytes are counted.

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <exception>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/comm/control_group.hpp"
#include "lockstep/core/entry_point.hpp"

namespace lockstep::detail {

/// State that a higher layer keeps with a group, and that needs all the ranks one last time.
class GroupExtension {
 public:
  virtual ~GroupExtension() = default;
  /// Called once every rank's program has returned without an error. It may make collective calls.
  virtual void finish() = 0;
};

/// One rank's view of the ranks that work together.
class Group : public ControlGroup {
 public:
  using Gathered = Transport::Gathered;
  using ScatterInput = Transport::ScatterInput;
  using Visit = Transport::Visit;

  using ControlGroup::ControlGroup;

  /// The elements that peers have needed from this rank, in bytes. Bookkeeping does not count.
  /// The whole job's group counts its subgroups' too.
  std::size_t bytes_sent() const { return bytes_sent_.load(std::memory_order_relaxed); }

  /// Null until `dist` puts its list of sharded models here.
  std::shared_ptr<GroupExtension>& extension() { return extension_; }

  LOCKSTEP_ENTRY_POINT void broadcast(void* data, std::size_t count, DType dtype, std::size_t root,
                                      std::string_view label, Where where = {}) {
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

  LOCKSTEP_ENTRY_POINT void all_reduce(void* data, std::size_t count, Reducible type, Op op,
                                       std::string_view label, Where where = {}) {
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

  /// Reduces this rank's chunk of the `count` elements. `chunk` may be its place in `whole`.
  LOCKSTEP_ENTRY_POINT void reduce_scatter(const void* whole, void* chunk, std::size_t count,
                                           Reducible type, Op op, std::string_view label,
                                           Where where = {}) {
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

  /// Fills each part's `whole` from the ranks' chunks, which need not be even or cover it.
  LOCKSTEP_ENTRY_POINT void all_gather(std::span<const Gathered> parts, DType dtype,
                                       std::string_view label, Where where = {}) {
    Call call{.kind = Collective::all_gather, .dtype = dtype, .label = label, .where = where};
    const Layout layout = lay_out(call, parts);
    perform(call, [&] { return transport().all_gather(call, parts); });
    count_sent(layout.mine * (size() - 1), dtype);
  }

  /// The first half of a reduce-scatter. The first `senders` ranks offer their buffers, and `visit`
  /// is shown their copies of this rank's chunks, window by window and in order. It may write to
  /// this rank's chunk of its own buffer. If it throws, the group fails. Between processes, about
  /// `window_bytes` from each sender are held at a time.
  void exchange(std::span<const ScatterInput> parts, DType dtype, std::size_t senders,
                std::size_t window_bytes, const Visit& visit, std::string_view label,
                Where where = {}) {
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

  /// The group of the ranks that give the same `color`, in the order of `key` and then of this
  /// group. It lasts as long as the job, and the same ranks in the same order are the same group.
  Group& split(std::int64_t color, std::int64_t key, Where where = {}) {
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

  /// The group of `count` ranks, `stride` apart, that this rank is in when the ranks are laid out
  /// as [outer, count, stride]. It is found without communicating.
  Group& axis(std::size_t count, std::size_t stride) {
    const std::size_t first = rank() - rank() / stride % count * stride;
    RankList members(count);
    for (std::size_t index = 0; index < count; ++index) {
      members[index] = transport().members()[first + index * stride];
    }
    return job().group_of(members);
  }

  /// Posts a copy of the elements, and does not wait for them to be received.
  void send(const void* data, std::size_t count, DType dtype, std::size_t to,
            std::string_view label, Where where = {}) {
    Call call = message(Collective::send, count, dtype, to, label, where);
    perform(call, [&] {
      transport().send(call, data);
      return true;
    });
    count_sent(count, dtype);
  }

  /// Waits for the next message from `from`, whose count, type and label must be these.
  void receive(void* data, std::size_t count, DType dtype, std::size_t from, std::string_view label,
               Where where = {}) {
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

 private:
  struct Layout {
    std::vector<Range> bounds;
    std::size_t mine = 0;  // Elements in this rank's chunks.
  };

  Call message(Collective kind, std::size_t count, DType dtype, std::size_t peer,
               std::string_view label, Where where) const {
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

  /// Sets the call's count and bounds, which last as long as the result.
  template <class Part>
  Layout lay_out(Call& call, std::span<const Part> parts) const {
    Layout layout;
    layout.bounds.reserve(parts.size() * size());
    for (const Part& part : parts) {
      if (part.bounds.size() != size()) {
        fail(collective_name(call.kind), " at ", call.where.text(), ": ", part.bounds.size(),
             " chunks for ", size(), " ranks");
      }
      for (const Range& chunk : part.bounds) {
        layout.bounds.push_back(chunk);
        call.count += chunk.size();
      }
      layout.mine += part.bounds[rank()].size();
    }
    call.bounds = layout.bounds;
    return layout;
  }

  void scatter(Call& call, std::span<const ScatterInput> parts, const Visit& visit) {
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

  void count_sent(std::size_t count, DType dtype) {
    bytes_sent_.fetch_add(count * size_of(dtype), std::memory_order_relaxed);
    if (&job().whole() != this) {
      job().whole().count_sent(count, dtype);
    }
  }

  std::atomic<std::size_t> bytes_sent_ = 0;
  std::shared_ptr<GroupExtension> extension_;
};

}  // namespace lockstep::detail
