#pragma once

#include <charconv>
#include <memory>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/nn/split_layers.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE Parameter slice_parameter(const Parameter& whole, Shape shape,
                                          const SliceOf& place) {
  if (!state_of(whole).owner.expired() || state_of(whole).slice ||
      state_of(whole).source.gives_words) {
    fail("cannot split parameter ", whole.name(), " now. Split a model once, before sharding it");
  }
  const Override same_counters(context().random, context().random);
  Parameter slice(std::move(shape), Init::constant(0), whole.dtype());
  slice.freeze(whole.frozen());
  if (const Packing& packing = packing_of(whole); packing.packed()) {
    Access::values(slice).packing = {packing.type, slice.size(0), slice.size(1), packing.ops};
  }
  state_of(slice).slice = place;
  leaf_of(slice).slice = place.index;
  const auto load = [whole, place](Range range, DType dtype, void* out) {
    place.for_each_run(range, [&](Range in_slice, Range in_whole) {
      void* const to =
          static_cast<std::byte*>(out) + (in_slice.begin - range.begin) * size_of(dtype);
      if (Access::values(whole).storage) {
        convert(Access::bytes(whole) + in_whole.begin * size_of(whole.dtype()), whole.dtype(), to,
                dtype, in_whole.size());
      } else {
        state_of(whole).source.fill(in_whole, dtype, to);
      }
    });
  };
  load_lazily(slice, load, state_of(whole).source.origin);
  return slice;
}

LOCKSTEP_INLINE Parameter slice_parameter(const Parameter& whole, std::size_t dim,
                                          std::size_t index, std::size_t count,
                                          const SliceRanks& ranks, std::size_t blocks) {
  const DimSplit sizes(whole.shape(), dim);
  if (blocks == 0 || sizes.length % blocks != 0 || sizes.length / blocks < count) {
    fail("cannot cut parameter ", whole.name(), " of shape ", describe(whole.shape()), " into ",
         count, " slices along dimension ", dim);
  }
  const std::size_t length = sizes.length / blocks;
  const Range part = chunk_at(length, count, index);
  Shape shape = whole.shape();
  shape[dim] = blocks * part.size();
  return slice_parameter(whole, std::move(shape),
                         {index,
                          whole.shape(),
                          length * sizes.inner,
                          {part.begin * sizes.inner, part.end * sizes.inner},
                          ranks.size,
                          ranks.group});
}

LOCKSTEP_INLINE std::string slice_name(std::size_t index) {
  return "slice_" + std::to_string(index);
}

LOCKSTEP_INLINE std::string name_of_whole(std::string name, const SliceOf& slice) {
  const std::string level = slice_name(slice.index) + '.';
  return name.erase(name.rfind(level), level.size());
}

LOCKSTEP_INLINE std::size_t slices_named(std::string_view name) {
  constexpr std::string_view level = ".slice_";
  std::size_t index = 0;
  if (const std::size_t at = name.rfind(level); at != std::string_view::npos) {
    std::from_chars(name.data() + at + level.size(), name.data() + name.size(), index);
  }
  return index + 1;
}

struct LinearSlice : Linear {
  LinearSlice(Parameter matrix, Parameter shift, WeightLayout layout)
      : Linear(std::move(matrix), std::move(shift), layout) {}
};

}  // namespace detail

LOCKSTEP_INLINE void LinearSlices::split_by_column(const TensorParallel& parallel,
                                                   std::size_t blocks) {
  split(parallel, true, blocks);
}

LOCKSTEP_INLINE void LinearSlices::split(const TensorParallel& parallel, bool by_column,
                                         std::size_t blocks) {
  const std::size_t count = parallel.slices();
  if (count == 1) {
    return;
  }
  Linear& layer = *slices_.front();
  if (layer.operands().adapter.defined() || !detail::ModuleAccess::children(layer).empty()) {
    detail::fail("cannot split the layer of ", layer.weight.name(),
                 ": it has an adapter, or is split already");
  }
  const detail::WeightLayout layout = layer.operands().layout;
  const std::size_t dim = by_column == (layout == detail::WeightLayout::out_in) ? 0 : 1;
  std::vector<std::shared_ptr<Linear>> made;
  for (std::size_t index = 0; index < count; ++index) {
    const Parameter weight =
        detail::slice_parameter(layer.weight, dim, index, count, parallel.sharers(), blocks);
    Parameter bias;
    if (layer.bias.defined() && (by_column || index == 0)) {
      bias = detail::slice_parameter(layer.bias, 0, index, by_column ? count : 1,
                                     parallel.sharers(), blocks);
    }
    made.push_back(std::make_shared<detail::LinearSlice>(weight, bias, layout));
    made.back()->matmul_ = layer.matmul_;
  }
  slices_.clear();
  for (const std::shared_ptr<Linear>& slice : made) {
    detail::ModuleAccess::add_child(layer, detail::slice_name(slices_.size()), slice);
    slices_.push_back(slice.get());
  }
  layer.slices_ = slices_;
  layer.weight = layer.bias = Parameter();
}

namespace detail {

/// Where the running slice's `by_row` layer leaves its output. Null outside a slice.
inline Tensor*& row_output() {
  thread_local Tensor* output = nullptr;
  return output;
}

/// `forward(x)`, which must be a term of the `by_row` layer's sum. Whatever came after that layer
/// would be applied to each term instead of to their sum.
inline Tensor checked_term(const Forward& forward, const Tensor& x, const std::string& by_row) {
  Tensor output;
  const Override watching(row_output(), &output);
  Tensor term = forward(x);
  if (!output.defined() || &Access::values(term) != &Access::values(output)) {
    fail("tensor parallelism: a split part must return the output of its by_row layer, \"", by_row,
         "\", as it is. Move any dropout, activation or sum that follows that layer into the "
         "block, ",
         "or give the part no SplitRule, which keeps it whole");
  }
  return term;
}

LOCKSTEP_INLINE void split_module(Module& module, const SplitRule& rule,
                                  const TensorParallel& parallel) {
  if (rule.by_column.empty()) {
    return;
  }
  if (rule.heads % parallel.slices() != 0) {
    fail("tensor parallelism: the key-value heads (", rule.heads,
         ") must be a multiple of the slices (", parallel.slices(), ")");
  }
  const auto layer_named = [all = named_modules(module)](const std::string& name) -> Linear& {
    for (const Named<Module*>& entry : all) {
      if (auto* layer = dynamic_cast<Linear*>(entry.value);
          layer != nullptr && entry.name == name) {
        return *layer;
      }
    }
    fail("cannot split a part of the model: it has no Linear named \"", name, '"');
  };
  for (const std::string& name : rule.by_column) {
    LinearSlices(layer_named(name)).split_by_column(parallel, rule.blocks);
  }
  Linear& last = layer_named(rule.by_row);
  LinearSlices(last).split_by_row(parallel);
  ModuleAccess::around(last) = [](const Tensor& x, const Forward& forward) {
    Tensor output = forward(x);
    if (row_output() != nullptr) {
      *row_output() = output;
    }
    return output;
  };

  std::vector<Parameter> shared = module.parameters();  // Such as the norm of each head.
  std::erase_if(shared, [](const Parameter& own) { return state_of(own).slice.has_value(); });
  ModuleAccess::around(module) = [parallel, shared, by_row = rule.by_row](const Tensor& x,
                                                                          const Forward& forward) {
    std::vector<Tensor> inputs{x};
    inputs.insert(inputs.end(), shared.begin(), shared.end());
    return parallel.sum(inputs, [&](std::size_t /*slice*/, const std::vector<Tensor>& copies) {
      return checked_term(forward, copies[0], by_row);
    });
  };
}

}  // namespace detail

}  // namespace lockstep
