#pragma once

// A pass over several arrays in step, a window at a time, wherever each of them is. Arrays in
// memory are used in place, in windows that fit the cache. Those on disk go through two sets of
// frames: while one is computed on, the disk's thread writes the other back and reads the next.

#include <algorithm>
#include <array>
#include <cstddef>
#include <list>
#include <span>
#include <string_view>

#include "lockstep/core/buffer.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/core/pool.hpp"

namespace lockstep::detail {

inline constexpr std::size_t memory_window = std::size_t{1} << 12U;  // Elements.
inline constexpr std::size_t disk_window = std::size_t{1} << 17U;

/// One of the arrays that a pass reads or writes.
struct Operand {
  Address start;  ///< The entry for the first element of the pass's range.
  bool reads = true;
  bool writes = true;
  std::size_t stride = 1;  ///< Elements to an entry, as for one scale to a block.
};

class WindowedPass {
 public:
  /// Gets a window's indices, and a pointer to its entries in each operand.
  using Visit = FunctionRef<Range, std::span<std::byte* const>>;

  /// Windows are whole multiples of `granule`, which every stride must divide.
  WindowedPass(Range range, LightVector<Operand> operands, std::size_t granule = 1);
  WindowedPass(const WindowedPass&) = delete;
  WindowedPass& operator=(const WindowedPass&) = delete;
  ~WindowedPass();

  /// The size of the longest window.
  std::size_t longest() const { return std::min(step_, range_.size()); }

  /// A dry run skips it.
  void run(const Visit& visit);

  /// For a `visit` that communicates, since a dry run must count what it sends.
  void run_even_if_dry(const Visit& visit);

  /// The size of the longest window of `run_in_parallel`.
  std::size_t longest_in_parallel() const;

  /// Visits windows on the rank's threads, several at once. `element_cost` is in the units of
  /// `work_grain`, and each visit gets `scratch_bytes` in its task.
  void run_in_parallel(std::string_view name, std::size_t element_cost, std::size_t scratch_bytes,
                       FunctionRef<Range, std::span<std::byte* const>, PoolTask> visit);

 private:
  struct Frames {
    LightVector<std::byte*> entries;
    Completion ready;
  };

  Range window(std::size_t index) const;
  Address address(const Operand& operand, Range window) const;

  /// Starts writing `finished` out of `set`, and then reading `next` into it.
  void turn(Frames& set, Range finished, Range next);

  static void await(Frames& set);

  Range range_;
  LightVector<Operand> operands_;
  std::size_t granule_;
  Disk* disk_ = nullptr;
  std::size_t step_;
  std::list<Scratch<std::byte>> frames_;
  std::array<Frames, 2> sets_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/core/windowed_pass.ipp"
#endif
