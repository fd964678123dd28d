#pragma once

#include <cstdint>

#include "lockstep/autograd/history.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/nn/tensor_parallel.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE void SliceRanks::add(const Tensor& term, void* sum, bool first,
                                     bool /*in_reverse*/) const {
  fold_term(Access::bytes(term), sum, term.dtype(), term.numel(), first);
}

LOCKSTEP_INLINE void SliceRanks::fold_term(const void* term, void* sum, DType dtype,
                                           std::size_t count, bool first) {
  if (first) {
    convert(term, dtype, sum, dtype, count);
  } else {
    add_values(sum, term, sum, dtype, count);
  }
}

LOCKSTEP_INLINE void SliceSum::add(const Tensor& term) {
  const bool first = !sum_;
  if (first) {
    shape_ = term.shape();
    dtype_ = term.dtype();
    sum_.emplace(term.numel() * size_of(dtype_));
  } else if (term.shape() != shape_ || term.dtype() != dtype_) {
    fail("the slices of a sum must be alike, but one is ", describe(shape_), ' ', dtype_,
         " and another ", describe(term.shape()), ' ', term.dtype());
  }
  ranks_->add(term, sum_->data(), first, in_reverse_);
}

LOCKSTEP_INLINE Tensor SliceSum::total() {
  Tensor all = Tensor::empty(shape_, dtype_);
  ranks_->share(sum_->data(), all.numel(), dtype_);
  convert(sum_->data(), dtype_, Access::bytes(all), dtype_, all.numel());
  sum_.reset();
  return all;
}

}  // namespace detail

LOCKSTEP_INLINE TensorParallel::TensorParallel(std::size_t slices,
                                               std::shared_ptr<const detail::SliceRanks> sharers)
    : slices_(slices), ranks_(std::move(sharers)) {
  if (slices == 0 || slices % ranks_->size != 0) {
    detail::fail("the number of slices (", slices, ") must be a positive multiple of the number ",
                 "of tensor-parallel ranks (", ranks_->size, ")");
  }
}

LOCKSTEP_INLINE Tensor TensorParallel::sum(const std::vector<Tensor>& inputs,
                                           const Slice& slice) const {
  if (slices_ == 1) {
    return slice(0, inputs);
  }
  std::vector<std::shared_ptr<detail::SliceSum>> input_gradients(inputs.size());
  for (auto& gradient : input_gradients) {
    gradient = std::make_shared<detail::SliceSum>(ranks_, true);
  }
  const std::uint64_t site = detail::context().random.current_site()++;
  detail::SliceSum output(ranks_, false);
  std::vector<Tensor> terms;
  std::vector<Tensor> ignored;
  for (std::size_t index = ranks_->rank(); index < slices_; index += ranks_->size) {
    std::vector<Tensor> copies(inputs.size());
    for (std::size_t input = 0; input < inputs.size(); ++input) {
      copies[input] = copy_for_slice(inputs[input], input_gradients[input], terms.empty());
    }
    // A slice's dropout must not depend on which other slices this rank has computed.
    const detail::Override own_sites(detail::context().random.site,
                                     detail::scramble(detail::scramble(site + 1) + index));
    const detail::Override running(detail::context().slice, std::optional(index));
    const std::size_t first_node = detail::graph().next_number;
    output.add(terms.emplace_back(slice(index, copies)));
    for (const Tensor& copy : unused_copies(inputs, copies, terms.back(), index, first_node)) {
      ignored.push_back(copy);
    }
  }
  return sum_of_terms(output.total(), std::move(terms), ignored);
}

LOCKSTEP_INLINE Tensor TensorParallel::join(std::size_t width, const std::vector<Tensor>& inputs,
                                            const Slice& slice) const {
  return sum(inputs, [&](std::size_t index, const std::vector<Tensor>& copies) {
    const Tensor part = slice(index, copies);
    const Range place = detail::chunk_at(width, slices_, index);
    const auto zeros = [&](std::size_t count) {
      return Tensor::zeros(detail::with_last(part.shape(), count), part.dtype());
    };
    return concat({zeros(place.begin), part, zeros(width - place.end)}, -1);
  });
}

LOCKSTEP_INLINE std::vector<Tensor> TensorParallel::unused_copies(const std::vector<Tensor>& inputs,
                                                                  const std::vector<Tensor>& copies,
                                                                  const Tensor& term,
                                                                  std::size_t index,
                                                                  std::size_t first_node) {
  std::vector<bool> used(copies.size());
  const auto visit = [&](std::shared_ptr<detail::Node>& node) {
    for (std::size_t input = 0; input < copies.size(); ++input) {
      // A layer inside the slice reads its parameter itself, and knows nothing of the copy.
      if (node->leaf && node == detail::Access::node(inputs[input]) &&
          node != detail::Access::node(term)) {
        node = detail::Access::node(copies[input]);
      }
      if (node == detail::Access::node(copies[input])) {
        used[input] = true;
        return false;
      }
    }
    if (node->leaf ? node->leaf->slice != index
                   : node->number < first_node && !detail::graph().replaying) {
      detail::fail("slice ", index, " of a split layer uses a ",
                   node->leaf ? "parameter" : "tensor", " of shape ", detail::describe(node->shape),
                   " that needs a gradient, and is ",
                   "not its own. Give it to TensorParallel::sum among the inputs, and use the ",
                   "copy that the slice is handed");
    }
    return true;
  };
  if (detail::graph().recording) {
    detail::walk_history(term, visit);
  }
  std::vector<Tensor> unused;
  for (std::size_t input = 0; input < copies.size(); ++input) {
    if (!used[input] && copies[input].requires_grad()) {
      unused.push_back(copies[input]);
    }
  }
  return unused;
}

LOCKSTEP_INLINE Tensor TensorParallel::sum_of_terms(const Tensor& total, std::vector<Tensor> terms,
                                                    const std::vector<Tensor>& ignored) {
  const std::size_t count = terms.size();
  terms.insert(terms.end(), ignored.begin(), ignored.end());
  return record(total, terms, [count, ignored](const Tensor& gradient, Gradients& to) {
    for (std::size_t term = 0; term < count; ++term) {
      to.add(term, gradient);
    }
    for (std::size_t copy = 0; copy < ignored.size(); ++copy) {
      to.add(count + copy, Tensor::full(ignored[copy].shape(), -0.0, ignored[copy].dtype()));
    }
  });
}

LOCKSTEP_INLINE Tensor TensorParallel::copy_for_slice(const Tensor& x,
                                                      const std::shared_ptr<detail::SliceSum>& sum,
                                                      bool first) {
  if (!x.defined()) {
    return x;
  }
  return record(x, {x}, [sum, first](const Tensor& gradient, Gradients& to) {
    sum->add(gradient);
    if (first) {
      to.add(0, sum->total());
    } else {
      to.none(0);
    }
  });
}

}  // namespace lockstep
