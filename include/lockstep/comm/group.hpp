#pragma once

// The collectives, with neither the element type nor the backend in their types. This is the layer
// that orders calls, has them checked, counts their bytes and times them.

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/agreement.hpp"
#include "lockstep/comm/call.hpp"
#include "lockstep/comm/call_queue.hpp"
#include "lockstep/comm/fold.hpp"
#include "lockstep/comm/request.hpp"
#include "lockstep/comm/transport.hpp"
#include "lockstep/core/context.hpp"
#include "lockstep/core/entry_point.hpp"

namespace lockstep::detail {

/// State that a higher layer keeps with a group, and that needs all the ranks one last time.
class GroupExtension {
 public:
  virtual ~GroupExtension() = default;
  /// Called once every rank's program has returned without an error. It may make collective calls.
  virtual void finish() = 0;
};

class Group;

/// What a group needs of the job that it is part of. See `JobGroups`.
class GroupOwner {
 public:
  virtual ~GroupOwner() = default;
  virtual CallQueue& queue() = 0;
  /// The group of all the job's ranks, in order.
  virtual Group& whole() = 0;
  /// The one group that has these ranks of the job, in this order.
  virtual Group& group_of(const RankList& members) = 0;
};

/// One rank's view of the ranks that work together. A `label` says what a call is for: it is
/// compared between ranks and printed in errors. A call never ends, even by throwing, while a peer
/// may still use its buffers. Once any group of the job has failed, every call throws.
class Group {
 public:
  using Gathered = Transport::Gathered;
  using ScatterInput = Transport::ScatterInput;
  using Visit = Transport::Visit;

  Group(GroupOwner& job, Transport& transport, const CommOptions& options)
      : job_(job),
        transport_(transport),
        rank_(transport.rank()),
        size_(transport.size()),
        check_agreement_(options.check_agreement) {}

  std::size_t rank() const { return rank_; }
  std::size_t size() const { return size_; }
  std::size_t job_rank() const { return transport_.job_rank(); }
  bool remote() const { return transport_.remote(); }

  /// The elements that peers have needed from this rank, in bytes. Bookkeeping does not count.
  /// The whole job's group counts its subgroups' too.
  std::size_t bytes_sent() const { return bytes_sent_.load(std::memory_order_relaxed); }

  /// Null until `dist` puts its list of sharded models here.
  std::shared_ptr<GroupExtension>& extension() { return extension_; }

  LOCKSTEP_ENTRY_POINT void barrier(std::string_view label, Where where = {}) {
    Call call{.kind = Collective::barrier, .label = label, .where = where};
    perform(call, [&] { return transport_.meet(call, {}); });
  }

  /// Waits, with no timeout, for the other ranks to return from their programs.
  void meet_at_end() {
    Call call{.kind = Collective::finish};
    perform(call, [&] { return transport_.meet(call, {}); });
  }

  LOCKSTEP_ENTRY_POINT void broadcast(void* data, std::size_t count, DType dtype, std::size_t root,
                                      std::string_view label, Where where = {}) {
    Call call{.kind = Collective::broadcast,
              .dtype = dtype,
              .count = count,
              .root = root,
              .label = label,
              .where = where};
    check_root(call, size_);
    perform(call, [&] { return copy_from_root(call, data); });
    count_sent(rank_ == root ? count * (size_ - 1) : 0, dtype);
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
    reduce(call, data, count * size_of(dtype) * size_ <= note_limit);
    const std::size_t mine = chunk_at(count, size_, rank_).size();
    count_sent((count - mine) + mine * (size_ - 1), dtype);
  }

  /// Reduces this rank's chunk of the `count` elements. `chunk` may be its place in `whole`.
  LOCKSTEP_ENTRY_POINT void reduce_scatter(const void* whole, void* chunk, std::size_t count,
                                           Reducible type, Op op, std::string_view label,
                                           Where where = {}) {
    const DType dtype = type.dtype;
    Call call{.kind = Collective::reduce_scatter,
              .dtype = dtype,
              .op = op,
              .senders = size_,
              .window_bytes = default_window_bytes,
              .label = label,
              .where = where};
    check_op(call);
    const std::vector<Range> bounds = chunk_bounds(count, size_);
    const std::array parts{ScatterInput{whole, bounds}};
    scatter(call, parts, [&](std::size_t, Range window, std::span<const void* const> copies) {
      const std::array result{element_at(chunk, window.begin - bounds[rank_].begin, dtype)};
      type.fold(copies, result, {0, window.size()}, op);
    });
  }

  /// Fills each part's `whole` from the ranks' chunks, which need not be even or cover it.
  LOCKSTEP_ENTRY_POINT void all_gather(std::span<const Gathered> parts, DType dtype,
                                       std::string_view label, Where where = {}) {
    Call call{.kind = Collective::all_gather, .dtype = dtype, .label = label, .where = where};
    const Layout layout = lay_out(call, parts);
    perform(call, [&] { return transport_.all_gather(call, parts); });
    count_sent(layout.mine * (size_ - 1), dtype);
  }

  /// The first half of a reduce-scatter. The first `senders` ranks offer their buffers, and `visit`
  /// is shown their copies of this rank's chunks, window by window and in order. It may write to
  /// this rank's chunk of its own buffer. If it throws, the group fails. Between processes, about
  /// `window_bytes` from each sender are held at a time.
  void exchange(std::span<const ScatterInput> parts, DType dtype, std::size_t senders,
                std::size_t window_bytes, const Visit& visit, std::string_view label,
                Where where = {}) {
    if (senders > size_) {
      fail("exchange at ", where.text(), ": ", senders, " senders among ", size_, " ranks");
    }
    Call call{.kind = Collective::exchange,
              .dtype = dtype,
              .senders = senders,
              .window_bytes = window_bytes,
              .label = label,
              .where = where};
    scatter(call, parts, visit);
  }

  /// An all-reduce of control values, such as flags and counts. It is not counted as traffic.
  void all_reduce_control(std::span<std::int64_t> values, Op op, std::string_view label,
                          Where where = {}) {
    Call call{.kind = Collective::all_reduce_control,
              .dtype = DType::int64,
              .op = op,
              .fold = fold_ranks<std::int64_t>,
              .count = values.size(),
              .label = label,
              .where = where};
    reduce(call, values.data(), values.size_bytes() <= note_limit);
  }

  /// The same for a broadcast, of a length that only `root` knows.
  void broadcast_control(std::string& text, std::size_t root, std::string_view label,
                         Where where = {}) {
    Call call{.kind = Collective::broadcast_control, .root = root, .label = label, .where = where};
    check_root(call, size_);
    perform(call, [&] {
      // The root's note is a mark and then the text, or another mark and then its length.
      std::string note;
      if (rank_ == root) {
        note = text.size() < note_limit ? '=' + text : concat('#', text.size());
      }
      if (!transport_.meet(call, std::as_bytes(std::span{note}))) {
        return false;
      }
      note = note_text(transport_.note(root));
      if (note.front() == '=') {
        text = note.substr(1);
        return true;
      }
      call.count = std::stoull(note.substr(1));
      text.resize(call.count);
      return copy_from_root(call, text.data());
    });
  }

  /// Gives rank 0 every rank's text, of any length, and gives the others nothing.
  std::vector<std::string> gather_control(std::string_view text, std::string_view label,
                                          Where where = {}) {
    std::array longest{static_cast<std::int64_t>(text.size())};
    all_reduce_control(longest, Op::max, label, where);
    std::vector<std::string> texts(rank_ == 0 ? size_ : 0);
    for_each_window({0, static_cast<std::size_t>(longest[0])}, note_limit, [&](Range piece) {
      Call call{.kind = Collective::gather_control, .label = label, .where = where};
      const std::string_view mine = text.substr(std::min(piece.begin, text.size()), piece.size());
      perform(call, [&] { return transport_.meet(call, std::as_bytes(std::span{mine})); });
      for (std::size_t peer = 0; peer < texts.size(); ++peer) {
        texts[peer] += note_text(transport_.note(peer));
      }
    });
    return texts;
  }

  /// Fails the group unless all ranks give the same lines, naming the first line that differs.
  void agree_on(std::string_view what, const std::string& text, Where where = {}) {
    if (!check_agreement_) {
      return;
    }
    Call call{.kind = Collective::agree_on,
              .dtype = DType::int64,
              .op = Op::min,
              .fold = fold_ranks<std::int64_t>,
              .count = 2,
              .label = what,
              .where = where};
    // The least complement is the complement of the greatest hash.
    const std::uint64_t hash = hash_text(text);
    std::array least{hash, ~hash};
    reduce(call, least.data(), true);
    if (least[0] != ~least[1]) {
      std::string first_ranks = text;
      broadcast_control(first_ranks, 0, what, where);
      std::array line_start{first_different_line(text, first_ranks)};
      all_reduce_control(line_start, Op::min, what, where);
      report_different_lines(transport_, call, text, static_cast<std::size_t>(line_start[0]));
    }
  }

  /// The group of the ranks that give the same `color`, in the order of `key` and then of this
  /// group. It lasts as long as the job, and the same ranks in the same order are the same group.
  Group& split(std::int64_t color, std::int64_t key, Where where = {}) {
    const std::array mine{color, key};
    Call call{.kind = Collective::split, .where = where};
    perform(call, [&] { return transport_.meet(call, std::as_bytes(std::span{mine})); });
    std::multimap<std::int64_t, std::size_t> by_key;
    for (std::size_t peer = 0; peer < size_; ++peer) {
      std::array<std::int64_t, 2> theirs{};
      std::memcpy(theirs.data(), transport_.note(peer).data(), sizeof theirs);
      if (theirs[0] == color) {
        by_key.emplace(theirs[1], transport_.members()[peer]);
      }
    }
    RankList members;
    members.reserve(by_key.size());
    for (const auto& member : by_key) {
      members.push_back(member.second);
    }
    return job_.group_of(members);
  }

  /// Posts a copy of the elements, and does not wait for them to be received.
  void send(const void* data, std::size_t count, DType dtype, std::size_t to,
            std::string_view label, Where where = {}) {
    Call call = message(Collective::send, count, dtype, to, label, where);
    perform(call, [&] {
      transport_.send(call, data);
      return true;
    });
    count_sent(count, dtype);
  }

  /// Waits for the next message from `from`, whose count, type and label must be these.
  void receive(void* data, std::size_t count, DType dtype, std::size_t from, std::string_view label,
               Where where = {}) {
    Call call = message(Collective::receive, count, dtype, from, label, where);
    perform(call, [&] {
      if (const auto sent = transport_.receive(call, data)) {
        fail_together(transport_,
                      concat("a message differs between its ends: ", *sent, ", and ",
                             describe_deed(transport_.job_rank(), call),
                             ". Messages between two ranks are received in the order sent."));
      }
      return true;
    });
  }

  /// Runs `task`, which makes calls on any group, on the rank's helper thread. See `CallQueue`.
  Request submit(std::function<void()> task) { return job_.queue().submit(std::move(task)); }

  /// Ends every rank of the job with an error that names this one and `cause`.
  void abort(const std::string& cause) noexcept { job_.queue().abort(cause); }

 private:
  struct Layout {
    std::vector<Range> bounds;
    std::size_t mine = 0;  // Elements in this rank's chunks.
  };

  Call message(Collective kind, std::size_t count, DType dtype, std::size_t peer,
               std::string_view label, Where where) const {
    if (peer >= size_ || peer == rank_) {
      fail(collective_name(kind), " at ", where.text(), ": rank ", rank_, " of ", size_,
           " named rank ", static_cast<std::ptrdiff_t>(peer),
           ", but the other end must be another rank of the group");
    }
    return {.kind = kind,
            .dtype = dtype,
            .count = count,
            .peer = transport_.members()[peer],
            .label = label,
            .where = where};
  }

  /// `communicate` returns whether the ranks' calls agreed.
  template <class Communicate>
  void perform(Call& call, const Communicate& communicate) {
    job_.queue().drain();
    std::string name;
    if (context().timeline != nullptr) {
      name = collective_name(call.kind);
      name.append(call.label.empty() ? "" : " ").append(call.label);
    }
    const Timed timed(Activity::collective, name);
    try {
      const CallQueue::Entry entry(job_.queue(), call);
      const bool is_message = call.kind == Collective::send || call.kind == Collective::receive;
      call.number = is_message ? 0 : ++calls_;
      call.fingerprint = fingerprint_of(call, check_agreement_);
      if (!communicate()) {
        report_different_calls(transport_, call);
      }
    } catch (...) {
      // If it was this rank's alone, say out of memory, the rest must know.
      abort(current_cause());
      throw;
    }
  }

  /// Sets the call's count and bounds, which last as long as the result.
  template <class Part>
  Layout lay_out(Call& call, std::span<const Part> parts) const {
    Layout layout;
    layout.bounds.reserve(parts.size() * size_);
    for (const Part& part : parts) {
      if (part.bounds.size() != size_) {
        fail(collective_name(call.kind), " at ", call.where.text(), ": ", part.bounds.size(),
             " chunks for ", size_, " ranks");
      }
      for (const Range& chunk : part.bounds) {
        layout.bounds.push_back(chunk);
        call.count += chunk.size();
      }
      layout.mine += part.bounds[rank_].size();
    }
    call.bounds = layout.bounds;
    return layout;
  }

  /// A broadcast is an all-gather in which one rank supplies everything.
  bool copy_from_root(const Call& call, void* data) {
    std::vector<Range> bounds(size_);
    bounds[call.root] = {0, call.count};
    return transport_.all_gather(call, std::array{Gathered{data, data, bounds}});
  }

  void reduce(Call& call, void* data, bool in_notes) {
    check_op(call);
    call.senders = size_;
    perform(call, [&] {
      if (!in_notes) {
        return transport_.all_reduce(call, data);
      }
      if (!transport_.meet(call,
                           {static_cast<std::byte*>(data), call.count * size_of(call.dtype)})) {
        return false;
      }
      transport_.fold_notes(call, data);
      return true;
    });
  }

  void scatter(Call& call, std::span<const ScatterInput> parts, const Visit& visit) {
    const Layout layout = lay_out(call, parts);
    // Peers are still reading from this rank, so an exception has to wait for them.
    std::exception_ptr thrown;
    const Visit guarded = [&](std::size_t part, Range window, std::span<const void* const> copies) {
      try {
        if (!thrown) {
          visit(part, window, copies);
        }
      } catch (...) {
        thrown = std::current_exception();
      }
    };
    perform(call, [&] {
      const bool agreed = transport_.exchange(call, parts, guarded);
      if (thrown) {
        std::rethrow_exception(thrown);
      }
      return agreed;
    });
    count_sent(rank_ < call.senders ? call.count - layout.mine : 0, call.dtype);
  }

  void count_sent(std::size_t count, DType dtype) {
    bytes_sent_.fetch_add(count * size_of(dtype), std::memory_order_relaxed);
    if (&job_.whole() != this) {
      job_.whole().count_sent(count, dtype);
    }
  }

  GroupOwner& job_;
  Transport& transport_;
  std::size_t rank_;
  std::size_t size_;
  bool check_agreement_;
  std::uint64_t calls_ = 0;
  std::atomic<std::size_t> bytes_sent_ = 0;
  std::shared_ptr<GroupExtension> extension_;
};

}  // namespace lockstep::detail
