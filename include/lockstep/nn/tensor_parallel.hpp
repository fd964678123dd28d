#pragma once

// Tensor parallelism (Shoeybi et al., 2019). A layer is cut into slices that read the same input,
// and its output is the sum of theirs. So the input's gradient is the sum of theirs too.
//
// Slice k belongs to rank k % ranks. In each round every rank computes one slice, and the results
// are added in the order of the slices. One rank alone adds them in that order too, so the bits
// depend on the number of slices and not on the number of ranks.

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "lockstep/autograd/ops.hpp"
#include "lockstep/core/inline.hpp"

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
  LOCKSTEP_INLINE virtual void add(const Tensor& term, void* sum, bool first,
                                   bool in_reverse) const;
  /// Gives every rank the others' chunks of `sum`.
  virtual void share(void* /*sum*/, std::size_t /*count*/, DType /*dtype*/) const {}

  const std::size_t size;
  const void* const group;  ///< Tells one set of several ranks from another.

 protected:
  static void fold_term(const void* term, void* sum, DType dtype, std::size_t count, bool first);
};

/// A sum over the slices, formed round by round. Backward meets the slices in reverse.
class SliceSum {
 public:
  SliceSum(std::shared_ptr<const SliceRanks> ranks, bool in_reverse)
      : ranks_(std::move(ranks)), in_reverse_(in_reverse) {}

  void add(const Tensor& term);
  Tensor total();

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
      std::shared_ptr<const detail::SliceRanks> sharers = std::make_shared<detail::SliceRanks>());

  std::size_t slices() const { return slices_; }
  std::size_t ranks() const { return ranks_->size; }
  /// For the library's functions that cut parameters.
  const detail::SliceRanks& sharers() const { return *ranks_; }

  /// The sum of `slice(k, inputs)` over all the slices. It may use its own slices of layers, and
  /// whatever else needs a gradient must be among `inputs`. It must use the copies that it is
  /// handed, though an op may read a parameter among them directly.
  Tensor sum(const std::vector<Tensor>& inputs, const Slice& slice) const;

  /// The slices' results side by side, `width` wide in all and cut as by `chunk_bounds`.
  Tensor join(std::size_t width, const std::vector<Tensor>& inputs, const Slice& slice) const;

 private:
  /// Those of `copies` that need a gradient and would get none from `term`, which slice
  /// `index` made from node `first_node` on. Anything else that the term depends on must be the
  /// slice's own: another tensor would get only the gradients of this rank's slices.
  static std::vector<Tensor> unused_copies(const std::vector<Tensor>& inputs,
                                           const std::vector<Tensor>& copies, const Tensor& term,
                                           std::size_t index, std::size_t first_node);

  /// Each term gets the gradient of `total`. Every slice must take part in the sum of each input's
  /// gradient, so the copies that one `ignored` get -0, whose addition changes no bit.
  static Tensor sum_of_terms(const Tensor& total, std::vector<Tensor> terms,
                             const std::vector<Tensor>& ignored);

  /// `x` again, but its gradient goes into the sum of all the slices' gradients. The copy that
  /// forward made `first` is the last that backward reaches, and hands that sum on to `x`.
  static Tensor copy_for_slice(const Tensor& x, const std::shared_ptr<detail::SliceSum>& sum,
                               bool first);

  std::size_t slices_;
  std::shared_ptr<const detail::SliceRanks> ranks_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/nn/tensor_parallel.ipp"
#endif
