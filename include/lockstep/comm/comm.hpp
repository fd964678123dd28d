#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "lockstep/comm/group.hpp"
#include "lockstep/comm/request.hpp"
#include "lockstep/core/dtype.hpp"
#include "lockstep/core/range.hpp"

namespace lockstep {

/// One rank's handle on a group of ranks, at first all of them. Every rank must make the same calls
/// in the same order; if they do not, or one of them fails, each gets an `Error` that says so.
/// Every rank receives the same bits. Chunks are those of `chunk_bounds(whole.size(), size())`.
/// To work in place, pass the rank's part of `whole` as `chunk`. Any other overlap is an error.
/// 16-bit floats are added in float32 and rounded once, and integers have no `mean`.
template <class Backend>
class Comm {
 public:
  explicit Comm(detail::Group& group) : group_(group) {}
  Comm(const Comm&) = delete;
  Comm& operator=(const Comm&) = delete;
  ~Comm() = default;

  int rank() const { return static_cast<int>(group_.rank()); }
  int size() const { return static_cast<int>(group_.size()); }

  /// The bytes of this rank's data that its finished calls have delivered to other ranks. The
  /// `Comm` of all the ranks counts those of its subgroups too. The count is the same on both
  /// backends, and leaves out the agreement checks.
  std::size_t bytes_sent() const { return group_.bytes_sent(); }

  /// Returns once every rank has called it.
  void barrier(detail::Where where = {}) { group_.barrier({}, where); }

  /// Replaces `values` with those of rank `root`.
  template <class T, std::size_t Extent>
  void broadcast(std::span<T, Extent> values, int root = 0, detail::Where where = {}) {
    static_assert(!std::is_const_v<T>, "broadcast writes to its span");
    group_.broadcast(values.data(), values.size(), dtype_of<T>, static_cast<std::size_t>(root), {},
                     where);
  }

  /// Replaces each element with its reduction over the ranks, taken in rank order.
  template <class T, std::size_t Extent>
  void all_reduce(std::span<T, Extent> values, Op op = Op::sum, detail::Where where = {}) {
    static_assert(!std::is_const_v<T>, "all_reduce writes to its span");
    group_.all_reduce(values.data(), values.size(), detail::reducible<T>, op, {}, where);
  }

  /// Gives each rank its chunk of the reduction of `whole`. `chunk` may be its place in `whole`.
  template <class In, std::size_t Whole, class T, std::size_t Chunk>
  void reduce_scatter(std::span<In, Whole> whole, std::span<T, Chunk> chunk, Op op = Op::sum,
                      detail::Where where = {}) {
    static_assert(std::is_same_v<std::remove_const_t<In>, T>,
                  "reduce_scatter needs a writable chunk of the same type as the whole");
    check_chunk<T>("reduce_scatter", whole, chunk, where);
    group_.reduce_scatter(whole.data(), chunk.data(), whole.size(), detail::reducible<T>, op, {},
                          where);
  }

  /// Fills `whole` with every rank's chunk. `chunk` may be its place in `whole`.
  template <class In, std::size_t Chunk, class T, std::size_t Whole>
  void all_gather(std::span<In, Chunk> chunk, std::span<T, Whole> whole, detail::Where where = {}) {
    static_assert(std::is_same_v<std::remove_const_t<In>, T>,
                  "all_gather needs a writable whole of the same type as the chunk");
    check_chunk<T>("all_gather", whole, chunk, where);
    const std::vector<Range> bounds = chunk_bounds(whole.size(), group_.size());
    const std::array parts{detail::Group::Gathered{chunk.data(), whole.data(), bounds}};
    group_.all_gather(parts, dtype_of<T>, {}, where);
  }

  /// The group of the ranks that give the same `color`, numbered in the order of `key` and then of
  /// their ranks here. It may be used until the launcher returns.
  /// Every rank gets a group, even with a negative color: there is no `MPI_UNDEFINED`.
  Comm split(int color, int key = 0, detail::Where where = {}) {
    return Comm(group_.split(color, key, where));
  }

  /// Cuts `from` into a part for each rank, of these `sent` counts, and fills `to` with each rank's
  /// part for this one, of these `received` counts. The two must not overlap.
  template <class In, std::size_t From, class T, std::size_t To>
  void all_to_all(std::span<In, From> from, const std::vector<std::size_t>& sent,
                  std::span<T, To> to, const std::vector<std::size_t>& received,
                  detail::Where where = {}) {
    static_assert(std::is_same_v<std::remove_const_t<In>, T>,
                  "all_to_all needs a writable span of the type that it sends");
    detail::check_counts(sent, from.size(), where);
    detail::check_counts(received, to.size(), where);
    group_.all_to_all(from.data(), sent, to.data(), received, dtype_of<T>, {}, where);
  }

  /// Posts a copy of `values` to rank `to`, and returns at once. That rank must `receive` it.
  template <class T, std::size_t Extent>
  void send(std::span<T, Extent> values, int to, detail::Where where = {}) {
    group_.send(values.data(), values.size(), dtype_of<std::remove_const_t<T>>,
                static_cast<std::size_t>(to), {}, where);
  }

  /// Waits for the next message that rank `from` sent on this group, which must have the size and
  /// type of `values`.
  template <class T, std::size_t Extent>
  void receive(std::span<T, Extent> values, int from, detail::Where where = {}) {
    static_assert(!std::is_const_v<T>, "receive writes to its span");
    group_.receive(values.data(), values.size(), dtype_of<T>, static_cast<std::size_t>(from), {},
                   where);
  }

  // The same collectives, run by a helper thread while the caller goes on. Blocking or not, calls
  // take effect in the order they were made, and the two kinds match each other between ranks.

  Request barrier_async(detail::Where where = {}) {
    return submit([=](Comm& comm) { comm.barrier(where); });
  }

  template <class T, std::size_t Extent>
  Request broadcast_async(std::span<T, Extent> values, int root = 0, detail::Where where = {}) {
    return submit([=](Comm& comm) { comm.broadcast(values, root, where); });
  }

  template <class T, std::size_t Extent>
  Request all_reduce_async(std::span<T, Extent> values, Op op = Op::sum, detail::Where where = {}) {
    return submit([=](Comm& comm) { comm.all_reduce(values, op, where); });
  }

  template <class In, std::size_t Whole, class T, std::size_t Chunk>
  Request reduce_scatter_async(std::span<In, Whole> whole, std::span<T, Chunk> chunk,
                               Op op = Op::sum, detail::Where where = {}) {
    return submit([=](Comm& comm) { comm.reduce_scatter(whole, chunk, op, where); });
  }

  template <class In, std::size_t Chunk, class T, std::size_t Whole>
  Request all_gather_async(std::span<In, Chunk> chunk, std::span<T, Whole> whole,
                           detail::Where where = {}) {
    return submit([=](Comm& comm) { comm.all_gather(chunk, whole, where); });
  }

  /// For the library's own layers.
  detail::Group& group() const { return group_; }

 private:
  /// The task gets a handle of its own, since this one may be a temporary from `split`.
  template <class Function>
  Request submit(Function task) {
    return group_.submit([task, &group = group_] {
      Comm comm(group);
      task(comm);
    });
  }

  template <class T>
  void check_chunk(std::string_view name, std::span<const T> whole, std::span<const T> chunk,
                   detail::Where where) const {
    const Range mine = detail::chunk_at(whole.size(), group_.size(), group_.rank());
    if (chunk.size() != mine.size()) {
      detail::fail(name, " at ", where.text(), ": rank ", rank(), " passed a chunk of ",
                   chunk.size(), " elements, but chunk_bounds(", whole.size(), ", ", size(),
                   ") gives it ", mine.size());
    }
    const bool overlap = std::less{}(chunk.data(), whole.data() + whole.size()) &&
                         std::less{}(whole.data(), chunk.data() + chunk.size());
    if (overlap && !chunk.empty() && chunk.data() != whole.data() + mine.begin) {
      detail::fail(name, " at ", where.text(), ": the chunk of rank ", rank(),
                   " overlaps the whole, but does not start at its own place, element ",
                   mine.begin);
    }
  }

  detail::Group& group_;
};

namespace detail {

/// What a rank starts from, on either backend.
inline Context context_for_rank(std::size_t rank, std::uint64_t seed) {
  Context fresh;
  fresh.random.seed = seed;
  fresh.micro_batch = rank;
  fresh.threads = context().threads;
  return fresh;
}

}  // namespace detail
}  // namespace lockstep
