#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include "lockstep/autograd/backward.hpp"
#include "lockstep/core/entry_point.hpp"
#include "lockstep/core/light/function.hpp"
#include "lockstep/nn/init.hpp"
#include "lockstep/nn/packed_words.hpp"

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

  void fill(Range range, DType dtype, void* out) const {
    if (loader) {
      loader(range, dtype, out);
    } else {
      dispatch(dtype,
               [&]<class T>(T) { recipe.init.fill(recipe.random, range, static_cast<T*>(out)); });
    }
  }

  /// As `fill`, for `range` of what a parameter with this `packing` stores.
  void fill_stored(const Packing& packing, Range range, DType dtype, void* out) const {
    if (!packing.packed() || gives_words) {
      fill(range, dtype, out);
    } else {
      pack_words(
          packing, range, [this](Range part, float* to) { fill(part, DType::float32, to); }, out);
    }
  }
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
  std::size_t count_before(std::size_t place) const {
    return place / stretch * part.size() + std::clamp(place % stretch, part.begin, part.end) -
           part.begin;
  }

  /// Cuts `range` of the slice into runs that are adjacent in the whole too, and gives `visit` the
  /// place of each in the slice and in the whole.
  void for_each_run(Range range, FunctionRef<Range, Range> visit) const {
    for (std::size_t at = range.begin; at < range.end;) {
      const std::size_t count = std::min(range.end - at, part.size() - at % part.size());
      const std::size_t place = at / part.size() * stretch + part.begin + at % part.size();
      visit({at, at + count}, {place, place + count});
      at += count;
    }
  }
};

/// What the copies of one `Parameter` share, besides values and gradient.
struct ParameterState {
  Source source;
  std::optional<SliceOf> slice;  ///< Unset unless tensor parallelism cut it from a larger one.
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
  Parameter(Shape shape, Init init, DType dtype = DType::float32)
      : Tensor(detail::Access::over(nullptr, 0, std::move(shape), dtype)),
        state_(std::make_shared<detail::ParameterState>()) {
    require_arithmetic(dtype);
    detail::RandomState& random = detail::context().random;
    state_->source.recipe = {
        init, Random(random.seed).fork(detail::Purpose::weights).fork(random.parameters++)};
    detail::Access::values(*this).initialise = [state = state_,
                                                count = numel()](detail::Values& values) {
      const std::lock_guard lock(state->mutex);
      if (values.storage) {
        return;
      }
      detail::Values filled;  // A failure leaves the parameter as it was.
      filled.dtype = values.dtype;
      const std::size_t size =
          values.packing.packed() ? values.packing.rows * values.packing.row_words() : count;
      filled.allocate(size, detail::Category::params, detail::Lifetime::lasting);
      state->source.fill_stored(values.packing, {0, size}, filled.dtype, filled.storage->data());
      values.storage = filled.storage;
      values.offset = 0;
      state->source.forget_loader();
    };
    const auto node = detail::Access::node(*this) = std::make_shared<detail::Node>();
    node->shape = this->shape();
    node->dtype = dtype;
    node->leaf = std::make_unique<detail::Leaf>();
  }

  /// Starts from a copy of `values`, which may be an Eigen expression.
  explicit Parameter(const Tensor& values)
      : Parameter(values.shape(), Init::constant(0), values.dtype()) {
    assign(values);
  }

  /// Its path in the model, once `parameters()` has been asked for it.
  const std::string& name() const { return detail::Access::values(*this).name; }

  /// A frozen parameter gets no gradient and is not stepped. An optimizer makes no state for it,
  /// and keeps any that it has. In a sharded model, freeze between steps, and alike on every rank.
  bool frozen() const { return !requires_grad(); }
  void freeze(bool frozen = true) const {
    if (defined()) {
      if (!frozen) {
        require_unpacked("unfreeze");
      }
      detail::Access::node(*this)->leaf->frozen = frozen;
    }
  }

  /// Overwrites the values with those of a tensor or an Eigen expression of the same shape. In a
  /// sharded model, every rank must call it with the same values, between steps.
  void assign(const Tensor& values, detail::Where where = {}) const {
    if (values.shape() != shape()) {
      detail::fail("cannot assign a tensor of shape ", detail::describe(values.shape()),
                   " to parameter ", name(), " of shape ", detail::describe(shape()));
    }
    if (const std::shared_ptr<detail::Owner> owner = detail::state_of(*this).owner.lock()) {
      require_unpacked("assign to");
      const detail::Caller caller(where);
      if (owner->assign(*this, values)) {
        return;
      }
    }
    dispatch(dtype(), [&]<class T>(T) {
      detail::convert(detail::Access::bytes(values), values.dtype(), mutable_values<T>().data(),
                      dtype(), numel());
    });
  }

  /// Changes the type of the values to float32 or float64, and forgets the gradient.
  LOCKSTEP_ENTRY_POINT void to(DType dtype) const {
    require_arithmetic(dtype);
    detail::Values& values = detail::Access::values(*this);
    if (dtype == values.dtype) {
      return;
    }
    if (!detail::state_of(*this).owner.expired()) {
      detail::fail("cannot convert parameter ", name(), " now. Do it before sharding the model");
    }
    require_unpacked("convert");
    const Tensor before = values.storage ? copy() : Tensor();
    values.storage = nullptr;
    values.dtype = detail::Access::node(*this)->dtype = dtype;
    zero_grad();
    if (before.defined()) {
      assign(before);
    }
  }

  /// Forgets the gradient, so that `grad()` is undefined.
  void zero_grad() const {
    if (const std::shared_ptr<detail::Owner> owner = detail::state_of(*this).owner.lock()) {
      owner->zero_grad(*this);
    }
    detail::Access::node(*this)->leaf->gradient = {};
    detail::Access::node(*this)->leaf->unaveraged = 0;
  }

  /// Whether `other` is a copy of this parameter, as a tied weight is.
  bool is(const Parameter& other) const { return state_ == other.state_; }

 private:
  friend detail::ParameterState& detail::state_of(const Parameter& parameter);

  static void require_arithmetic(DType dtype) {
    if (dtype != DType::float32 && dtype != DType::float64) {
      detail::fail("a parameter is float32 or float64, not ", dtype,
                   ". For 16-bit weights, set the precision in ShardOptions");
    }
  }

  void require_unpacked(const char* action) const {
    if (const detail::Packing& packing = detail::packing_of(*this); packing.packed()) {
      detail::fail("cannot ", action, " parameter ", name(), ": it is held as ",
                   name_of(packing.type), ". Build the model again, without quantizing it");
    }
  }

  std::shared_ptr<detail::ParameterState> state_;
};

namespace detail {

inline ParameterState& state_of(const Parameter& parameter) {
  if (!parameter.state_) {
    fail("this parameter is undefined: it was never given a shape");
  }
  return *parameter.state_;
}

inline Leaf& leaf_of(const Parameter& parameter) {
  return *Access::node(parameter)->leaf;
}

/// Replaces a parameter's values with `loader`'s, which are read when needed. If all ranks give the
/// same `origin`, other than 0, each that shards the parameter reads only its own slice.
inline void load_lazily(const Parameter& parameter, Loader loader, std::uint64_t origin = 0) {
  if (!state_of(parameter).owner.expired()) {
    fail("cannot load parameter ", parameter.name(),
         " now. Load the model before sharding it with DDP, shard or a ZeRO optimizer");
  }
  Source& source = state_of(parameter).source;
  source = {source.recipe, std::move(loader), origin};
  Access::values(parameter).version.bump();
  Access::values(parameter).storage = nullptr;
}

}  // namespace detail
}  // namespace lockstep
