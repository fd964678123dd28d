#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "lockstep/autograd/backward.hpp"
#include "lockstep/core/light/function.hpp"
#include "lockstep/nn/init.hpp"

namespace lockstep {

class Parameter;

namespace detail {

/// The sharded model that has a parameter's storage and gradient. Each is a `Placement`.
class Owner {
 public:
  virtual ~Owner() = default;
  virtual void zero_grad(const Parameter& parameter) = 0;
  /// Sets a parameter on all ranks together. Returns false if a plain write on each rank does that.
  virtual bool assign(const Parameter& /*parameter*/, const Tensor& /*values*/) { return false; }
};

/// Writes the elements `range` of a parameter to `out`, as `dtype`.
using Loader = LightFunction<void(Range range, DType dtype, void* out)>;

/// Where a parameter's values will come from, until it has some. It is plain data but for `loader`,
/// so that rank 0 can send its recipe instead of its values.
struct Source {
  struct Recipe {
    Init init = Init::constant(0);
    Random random;
  };

  Recipe recipe;
  Loader loader;  ///< Takes the place of the recipe if set.
  /// Identifies what `loader` reads, so that ranks can tell whether they read the same; 0 if
  /// unknown.
  std::uint64_t origin = 0;
  /// Set if `loader` gathers the shards that a sharded model left behind. Every rank must then call
  /// it.
  std::weak_ptr<void> shards{};
  /// Set if `loader` gives a packed parameter's words. Otherwise it gives elements.
  bool gives_words = false;

  void forget_loader() { *this = {recipe, nullptr}; }

  void fill(Range range, DType dtype, void* out) const;

  /// As `fill`, for `range` of what a parameter with this `packing` stores.
  void fill_stored(const Packing& packing, Range range, DType dtype, void* out) const;
};

/// Where one slice of a split parameter lies in the whole, which is a row of equal stretches. The
/// slice has the same `part` of each.
struct SliceOf {
  std::size_t index = 0;
  Shape whole;
  std::size_t stretch = 1;
  Range part;
  std::size_t ranks = 1;        ///< That share the slices.
  const void* group = nullptr;  ///< Theirs, if there are several.

  /// How many of the slice's elements come before element `place` of the whole.
  std::size_t count_before(std::size_t place) const;

  /// Cuts `range` of the slice into runs that are adjacent in the whole too, and gives `visit` the
  /// place of each in the slice and in the whole.
  void for_each_run(Range range, FunctionRef<Range, Range> visit) const;
};

class CommandServer;
class ShardState;

/// Under expert parallelism, which of how many ranks owns an expert.
struct ExpertOwner {
  std::size_t rank = 0;
  std::size_t ranks = 1;
  /// A pointer, so that only a program that divides its experts compiles their exchange.
  std::shared_ptr<CommandServer> (*connect)(ShardState& model, std::size_t ranks) = nullptr;
};

/// What the copies of one `Parameter` share, besides values and gradient.
struct ParameterState {
  Source source;
  std::optional<SliceOf> slice;  ///< Unset unless tensor parallelism cut it from a larger one.
  ExpertOwner expert;
  std::weak_ptr<Owner> owner;
  std::thread::id rank_thread;  ///< The one that has sharded it, or is doing so.
  /// Ranks may all read one model that was built before `launch`. This guards what reading does on
  /// demand, which is naming and initialising, and `rank_thread`.
  std::mutex mutex;
};

ParameterState& state_of(const Parameter& parameter);

}  // namespace detail

/// A tensor to be trained. Copies are the same parameter, so assigning one to another ties them.
/// It takes no memory until it is first used, which lets stage 3 shard a model that would not fit.
class Parameter : public Tensor {
 public:
  Parameter() = default;
  [[gnu::noinline]] Parameter(const Parameter&) = default;
  [[gnu::noinline]] Parameter(Parameter&&) noexcept = default;
  [[gnu::noinline]] Parameter& operator=(const Parameter&) = default;
  [[gnu::noinline]] Parameter& operator=(Parameter&&) noexcept = default;
  [[gnu::noinline]] ~Parameter() = default;

  /// The values depend on the seed and on how many parameters were made since it was set.
  Parameter(Shape shape, Init init, DType dtype = DType::float32);

  /// Starts from a copy of `values`, which may be an Eigen expression.
  explicit Parameter(const Tensor& values);

  /// Its path in the model, once `parameters()` has been asked for it.
  const std::string& name() const { return detail::Access::values(*this).name; }

  /// A frozen parameter gets no gradient and is not stepped. An optimizer makes no state for it,
  /// and keeps any that it has. In a sharded model, freeze between steps, and alike on every rank.
  bool frozen() const { return !requires_grad(); }
  void freeze(bool frozen = true) const;

  /// Overwrites the values with those of a tensor or an Eigen expression of the same shape. In a
  /// sharded model, every rank must call it with the same values, between steps.
  void assign(const Tensor& values, detail::Where where = {}) const;

  /// Changes the type of the values to float32 or float64, and forgets the gradient.
  void to(DType dtype) const;

  /// Forgets the gradient, so that `grad()` is undefined.
  void zero_grad() const;

  /// Whether `other` is a copy of this parameter, as a tied weight is.
  bool is(const Parameter& other) const { return state_ == other.state_; }

 private:
  friend detail::ParameterState& detail::state_of(const Parameter& parameter);

  static void require_arithmetic(DType dtype);
  void require_unpacked(const char* action) const;

  std::shared_ptr<detail::ParameterState> state_;
};

namespace detail {

ParameterState& state_of(const Parameter& parameter);
Leaf& leaf_of(const Parameter& parameter);

/// Replaces a parameter's values with `loader`'s, which are read when needed. If all ranks give the
/// same `origin`, other than 0, each that shards the parameter reads only its own slice.
void load_lazily(const Parameter& parameter, Loader loader, std::uint64_t origin = 0);

}  // namespace detail
}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/nn/parameter.ipp"
#endif
