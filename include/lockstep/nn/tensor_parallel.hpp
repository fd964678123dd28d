#pragma once

// Tensor parallelism (Shoeybi et al., 2019). A layer is cut into slices that read the same input,
// and its output is the sum of theirs. So the input's gradient is the sum of theirs too.
//
// Slice k belongs to rank k % ranks. In each round every rank computes one slice, and the results
// are added in the order of the slices. One rank alone adds them in that order too, so the bits
// depend on the number of slices and not on the number of ranks.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "lockstep/autograd/history.hpp"
#include "lockstep/autograd/ops.hpp"

namespace lockstep {
namespace detail {

/// The ranks that share a layer's slices. As it stands it sends nothing, which is right for one
/// rank.
class SliceRanks {
 public:
  explicit SliceRanks(std::size_t ranks = 1, const void* identity = nullptr)
      : size(ranks), group(identity) {}
  virtual ~SliceRanks() = default;

  virtual std::size_t rank() const { return 0; }

  /// Adds every rank's `term` to this rank's chunk of `sum`, or starts it if this is the `first`.
  virtual void add(const Tensor& term, void* sum, bool first, bool /*in_reverse*/) const {
    fold_term(Access::bytes(term), sum, term.dtype(), term.numel(), first);
  }
  /// Gives every rank the others' chunks of `sum`.
  virtual void share(void* /*sum*/, std::size_t /*count*/, DType /*dtype*/) const {}

  const std::size_t size;
  const void* const group;  ///< Tells one set of several ranks from another.

 protected:
  static void fold_term(const void* term, void* sum, DType dtype, std::size_t count, bool first) {
    if (first) {
      convert(term, dtype, sum, dtype, count);
    } else {
      add_values(sum, term, sum, dtype, count);
    }
  }
};

/// A sum over the slices, formed round by round. Backward meets the slices in reverse.
class SliceSum {
 public:
  SliceSum(std::shared_ptr<const SliceRanks> ranks, bool in_reverse)
      : ranks_(std::move(ranks)), in_reverse_(in_reverse) {}

  void add(const Tensor& term) {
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

  Tensor total() {
    Tensor all = Tensor::empty(shape_, dtype_);
    ranks_->share(sum_->data(), all.numel(), dtype_);
    convert(sum_->data(), dtype_, Access::bytes(all), dtype_, all.numel());
    sum_.reset();
    return all;
  }

 private:
  std::shared_ptr<const SliceRanks> ranks_;
  bool in_reverse_;
  Shape shape_;
  DType dtype_ = DType::float32;
  std::optional<Scratch<std::byte>> sum_;
};

}  // namespace detail

/// How many slices a layer has, and which ranks compute them. `tensor_parallel(comm)` makes one for
/// several ranks, all of which must then make the same calls with the same inputs.
class TensorParallel {
 public:
  using Slice = std::function<Tensor(std::size_t slice, const std::vector<Tensor>& inputs)>;

  /// This rank computes them all.
  explicit TensorParallel(
      std::size_t slices = 1,
      std::shared_ptr<const detail::SliceRanks> sharers = std::make_shared<detail::SliceRanks>())
      : slices_(slices), ranks_(std::move(sharers)) {
    if (slices == 0 || slices % ranks_->size != 0) {
      detail::fail("the number of slices (", slices, ") must be a positive multiple of the number ",
                   "of tensor-parallel ranks (", ranks_->size, ")");
    }
  }

  std::size_t slices() const { return slices_; }
  std::size_t ranks() const { return ranks_->size; }
  /// For the library's functions that cut parameters.
  const detail::SliceRanks& sharers() const { return *ranks_; }

  /// The sum of `slice(k, inputs)` over all the slices. It may use its own slices of layers, and
  /// whatever else needs a gradient must be among `inputs`. It must use the copies that it is
  /// handed, though an op may read a parameter among them directly.
  Tensor sum(const std::vector<Tensor>& inputs, const Slice& slice) const {
    if (slices_ == 1) {
      return slice(0, inputs);
    }
    std::vector<std::shared_ptr<detail::SliceSum>> input_gradients(inputs.size());
    for (auto& gradient : input_gradients) {
      gradient = std::make_shared<detail::SliceSum>(ranks_, true);
    }
    const std::uint64_t site = detail::context().random.site++;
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

  /// The slices' results side by side, `width` wide in all and cut as by `chunk_bounds`.
  Tensor join(std::size_t width, const std::vector<Tensor>& inputs, const Slice& slice) const {
    return sum(inputs, [&](std::size_t index, const std::vector<Tensor>& copies) {
      const Tensor part = slice(index, copies);
      const Range place = detail::chunk_at(width, slices_, index);
      const auto zeros = [&](std::size_t count) {
        return Tensor::zeros(detail::with_last(part.shape(), count), part.dtype());
      };
      return concat({zeros(place.begin), part, zeros(width - place.end)}, -1);
    });
  }

 private:
  /// Those of `copies` that need a gradient and would get none from `term`, which slice
  /// `index` made from node `first_node` on. Anything else that the term depends on must be the
  /// slice's own: another tensor would get only the gradients of this rank's slices.
  static std::vector<Tensor> unused_copies(const std::vector<Tensor>& inputs,
                                           const std::vector<Tensor>& copies, const Tensor& term,
                                           std::size_t index, std::size_t first_node) {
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
                     node->leaf ? "parameter" : "tensor", " of shape ",
                     detail::describe(node->shape), " that needs a gradient, and is ",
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

  /// Each term gets the gradient of `total`. Every slice must take part in the sum of each input's
  /// gradient, so the copies that one `ignored` get -0, whose addition changes no bit.
  static Tensor sum_of_terms(const Tensor& total, std::vector<Tensor> terms,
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

  /// `x` again, but its gradient goes into the sum of all the slices' gradients. The copy that
  /// forward made `first` is the last that backward reaches, and hands that sum on to `x`.
  static Tensor copy_for_slice(const Tensor& x, const std::shared_ptr<detail::SliceSum>& sum,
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

  std::size_t slices_;
  std::shared_ptr<const detail::SliceRanks> ranks_;
};

}  // namespace lockstep
