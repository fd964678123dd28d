#pragma once

// The collectives and messages that move data, with neither the element type nor the backend in
// their types. This is where their bytes are counted.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "lockstep/comm/control_group.hpp"

namespace lockstep::detail {

/// State that a higher layer keeps with a group, and that needs all the ranks one last time.
class GroupExtension {
 public:
  virtual ~GroupExtension() = default;
  /// Called once every rank's program has returned without an error. It may make collective calls.
  virtual void finish() = 0;
};

/// Throws unless the `counts` of an all-to-all add up to the `size` of its span.
void check_counts(std::span<const std::size_t> counts, std::size_t size, Where where);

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

  void broadcast(void* data, std::size_t count, DType dtype, std::size_t root,
                 std::string_view label, Where where = {});
  void all_reduce(void* data, std::size_t count, Reducible type, Op op, std::string_view label,
                  Where where = {});

  /// Reduces this rank's chunk of the `count` elements. `chunk` may be its place in `whole`.
  void reduce_scatter(const void* whole, void* chunk, std::size_t count, Reducible type, Op op,
                      std::string_view label, Where where = {});

  /// Fills each part's `whole` from the ranks' chunks, which need not be even or cover it. Between
  /// processes, about `window_bytes` from each rank are in flight at a time, unless that is 0.
  void all_gather(std::span<const Gathered> parts, DType dtype, std::string_view label,
                  Where where = {}, std::size_t window_bytes = 0);

  /// The first half of a reduce-scatter. The first `senders` ranks offer their buffers, and `visit`
  /// is shown their copies of this rank's chunks, window by window and in order. It may write to
  /// this rank's chunk of its own buffer. If it throws, the group fails. Between processes, about
  /// `window_bytes` from each sender are held at a time.
  void exchange(std::span<const ScatterInput> parts, DType dtype, std::size_t senders,
                std::size_t window_bytes, const Visit& visit, std::string_view label,
                Where where = {});

  /// Sends each rank in turn its count of the elements at `from`, and receives each rank's in turn.
  void all_to_all(const void* from, std::span<const std::size_t> sent, void* to,
                  std::span<const std::size_t> received, DType dtype, std::string_view label,
                  Where where = {});

  /// The group of the ranks that give the same `color`, in the order of `key` and then of this
  /// group. It lasts as long as the job, and the same ranks in the same order are the same group.
  Group& split(std::int64_t color, std::int64_t key, Where where = {});

  /// The group of `count` ranks, `stride` apart, that this rank is in when the ranks are laid out
  /// as [outer, count, stride]. It is found without communicating.
  Group& axis(std::size_t count, std::size_t stride);

  /// Posts a copy of the elements, and does not wait for them to be received.
  void send(const void* data, std::size_t count, DType dtype, std::size_t to,
            std::string_view label, Where where = {});

  /// Waits for the next message from `from`, whose count, type and label must be these.
  void receive(void* data, std::size_t count, DType dtype, std::size_t from, std::string_view label,
               Where where = {});

 private:
  struct Layout {
    std::vector<Range> bounds;
    std::size_t mine = 0;  // Elements in this rank's chunks.
  };

  Call message(Collective kind, std::size_t count, DType dtype, std::size_t peer,
               std::string_view label, Where where) const;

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

  void scatter(Call& call, std::span<const ScatterInput> parts, const Visit& visit);
  void count_sent(std::size_t count, DType dtype);

  std::atomic<std::size_t> bytes_sent_ = 0;
  std::shared_ptr<GroupExtension> extension_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/comm/group.ipp"
#endif
