#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>

#include "lockstep/autograd/ops/matmul.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep {

namespace detail {

/// The dimensions before the last two.
inline Shape batch_shape(Shape shape) {
  shape.resize(shape.size() < 2 ? 0 : shape.size() - 2);
  return shape;
}

/// A stack of products of [m, k] and [k, n] matrices, whose batch dimensions broadcast.
struct MatrixStacks {
  Shape batch;
  Shape left_batch;
  Shape right_batch;
  std::size_t m;
  std::size_t n;
  std::size_t k;

  /// Makes the product that `describe(left, right, out)` gives for the offsets of each three
  /// matrices. Threads take whole products if there are enough, and if `results`, the batch shape
  /// of what they write, gives each its own.
  template <class T, class Describe>
  void multiply_each(const Shape& results, const Describe& describe) const {
    const auto multiply = [&](Range products, FunctionRef<const Product<T>&> make) {
      for_each_run(batch, broadcast_strides(left_batch, batch.size()),
                   broadcast_strides(right_batch, batch.size()), products, [&](const Run& run) {
                     for (std::size_t index = 0; index < run.count; ++index) {
                       make(describe((run.left + index * run.left_step) * m * k,
                                     (run.right + index * run.right_step) * k * n,
                                     (run.dense + index) * m * n));
                     }
                   });
    };
    const std::size_t count = element_count(batch);
    if (element_count(results) != count || count < num_threads()) {
      multiply({0, count}, [](const Product<T>& product) { gemm(product); });
      return;
    }
    const Product<T> first = describe(0, 0, 0);
    const std::size_t tasks = std::min(count, 8 * num_threads());
    parallel_for({"products", tasks, count * gemm_cost(m, n, k),
                  gemm_scratch_bytes<T>(first.m, first.n, first.k, first.a.transposed)},
                 [&](PoolTask task) {
                   multiply(chunk_at(count, tasks, task.index),
                            [&](const Product<T>& product) { gemm(product, task.scratch<T>()); });
                 });
  }

  template <class T>
  void forward(const T* a, const T* b, T* c) const {
    multiply_each<T>(batch, [&](std::size_t left, std::size_t right, std::size_t out) {
      return Product<T>{m, n, k, {a + left, k}, {b + right, n}, {c + out, n}};
    });
  }

  template <class T>
  void add_left_gradient(const T* b, const T* c_grad, T* a_grad) const {
    multiply_each<T>(left_batch, [&](std::size_t left, std::size_t right, std::size_t out) {
      return Product<T>{m, k, n, {c_grad + out, n}, {b + right, n, true}, {a_grad + left, k}, true};
    });
  }

  template <class T>
  void add_right_gradient(const T* a, const T* c_grad, T* b_grad) const {
    multiply_each<T>(right_batch, [&](std::size_t left, std::size_t right, std::size_t out) {
      return Product<T>{k, n, m, {a + left, k, true}, {c_grad + out, n}, {b_grad + right, n}, true};
    });
  }
};

inline Tensor stacked_product(const MatrixStacks& stacks, const Tensor& left, const Tensor& right) {
  Shape shape = stacks.batch;
  if (left.shape().size() > 1) {
    shape.push_back(stacks.m);
  }
  shape.push_back(stacks.n);
  const Tensor out = Tensor::empty(std::move(shape), left.dtype());
  dispatch(out.dtype(),
           [&]<class T>(T) { stacks.forward(read<T>(left), read<T>(right), write<T>(out)); });
  return record(out, {left, right},
                [stacks, a = keep_for(right, left), b = keep_for(left, right)](
                    const Tensor& gradient, Gradients& inputs) {
                  dispatch(gradient.dtype(), [&]<class T>(T) {
                    const T* const from = read<T>(gradient);
                    if (inputs.wanted(0)) {
                      stacks.add_left_gradient(read<T>(b), from, write<T>(accumulator(inputs, 0)));
                    }
                    if (inputs.wanted(1)) {
                      stacks.add_right_gradient(read<T>(a), from, write<T>(accumulator(inputs, 1)));
                    }
                  });
                });
}

}  // namespace detail

LOCKSTEP_INLINE Tensor matmul(const Tensor& left, const Tensor& right) {
  detail::require_alike("matmul", left, right);
  const std::size_t rank = right.shape().size();
  const Shape left_batch = detail::batch_shape(left.shape());
  const Shape right_batch = detail::batch_shape(right.shape());
  const std::optional<Shape> batch = detail::broadcast_shape(left_batch, right_batch);
  if (left.shape().empty() || rank == 0 || left.size(-1) != right.size(rank == 1 ? -1 : -2) ||
      !batch) {
    detail::fail("matmul: cannot multiply shapes ", detail::describe(left.shape()), " and ",
                 detail::describe(right.shape()), ". They must be [..., m, k] and [..., k, n]");
  }
  if (rank == 1) {
    Shape shape = left.shape();
    shape.pop_back();
    return reshape(matmul(left, reshape(right, {right.numel(), 1})), std::move(shape));
  }
  if (rank == 2) {
    return detail::affine("matmul", left, {right, {}, detail::WeightLayout::in_out});
  }
  const std::size_t m = left.shape().size() > 1 ? left.size(-2) : 1;
  return detail::stacked_product(
      {*batch, left_batch, right_batch, m, right.size(-1), left.size(-1)}, left, right);
}

}  // namespace lockstep
