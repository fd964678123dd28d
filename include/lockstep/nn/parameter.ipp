#pragma once

#include <algorithm>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/nn/packed_words.hpp"
#include "lockstep/nn/parameter.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE void Source::fill(Range range, DType dtype, void* out) const {
  if (loader) {
    loader(range, dtype, out);
  } else {
    dispatch(dtype,
             [&]<class T>(T) { recipe.init.fill(recipe.random, range, static_cast<T*>(out)); });
  }
}

LOCKSTEP_INLINE void Source::fill_stored(const Packing& packing, Range range, DType dtype,
                                         void* out) const {
  if (!packing.packed() || gives_words) {
    fill(range, dtype, out);
  } else {
    pack_words(
        packing, range, [this](Range part, float* to) { fill(part, DType::float32, to); }, out);
  }
}

LOCKSTEP_INLINE std::size_t SliceOf::count_before(std::size_t place) const {
  return place / stretch * part.size() + std::clamp(place % stretch, part.begin, part.end) -
         part.begin;
}

LOCKSTEP_INLINE void SliceOf::for_each_run(Range range, FunctionRef<Range, Range> visit) const {
  for (std::size_t at = range.begin; at < range.end;) {
    const std::size_t count = std::min(range.end - at, part.size() - at % part.size());
    const std::size_t place = at / part.size() * stretch + part.begin + at % part.size();
    visit({at, at + count}, {place, place + count});
    at += count;
  }
}

}  // namespace detail

LOCKSTEP_INLINE Parameter::Parameter(Shape shape, Init init, DType dtype)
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

LOCKSTEP_INLINE Parameter::Parameter(const Tensor& values)
    : Parameter(values.shape(), Init::constant(0), values.dtype()) {
  assign(values);
}

LOCKSTEP_INLINE void Parameter::freeze(bool frozen) const {
  if (defined()) {
    if (!frozen) {
      require_unpacked("unfreeze");
    }
    detail::Access::node(*this)->leaf->frozen = frozen;
  }
}

LOCKSTEP_INLINE void Parameter::assign(const Tensor& values, detail::Where where) const {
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

LOCKSTEP_INLINE void Parameter::to(DType dtype) const {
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

LOCKSTEP_INLINE void Parameter::zero_grad() const {
  if (const std::shared_ptr<detail::Owner> owner = detail::state_of(*this).owner.lock()) {
    owner->zero_grad(*this);
  }
  detail::Access::node(*this)->leaf->gradient = {};
  detail::Access::node(*this)->leaf->unaveraged = 0;
}

LOCKSTEP_INLINE void Parameter::require_arithmetic(DType dtype) {
  if (dtype != DType::float32 && dtype != DType::float64) {
    detail::fail("a parameter is float32 or float64, not ", dtype,
                 ". For 16-bit weights, set the precision in ShardOptions");
  }
}

LOCKSTEP_INLINE void Parameter::require_unpacked(const char* action) const {
  if (const detail::Packing& packing = detail::packing_of(*this); packing.packed()) {
    detail::fail("cannot ", action, " parameter ", name(), ": it is held as ",
                 name_of(packing.type), ". Build the model again, without quantizing it");
  }
}

namespace detail {

LOCKSTEP_INLINE ParameterState& state_of(const Parameter& parameter) {
  if (!parameter.state_) {
    fail("this parameter is undefined: it was never given a shape");
  }
  return *parameter.state_;
}

LOCKSTEP_INLINE Leaf& leaf_of(const Parameter& parameter) {
  return *Access::node(parameter)->leaf;
}

LOCKSTEP_INLINE void load_lazily(const Parameter& parameter, Loader loader, std::uint64_t origin) {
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
