#pragma once

// The basic layers. All start from the same distributions as PyTorch's, and take no memory until
// used. A parameter is a reference, so `a.weight = b.weight` ties two layers, and `a.weight =
// Parameter(a.weight.shape(), init)` starts one differently.

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/autograd/eigen_op.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/embedding.hpp"
#include "lockstep/autograd/ops/functions.hpp"
#include "lockstep/autograd/ops/linear.hpp"
#include "lockstep/autograd/ops/losses.hpp"
#include "lockstep/autograd/ops/matmul.hpp"
#include "lockstep/autograd/ops/normalize.hpp"
#include "lockstep/autograd/ops/random.hpp"
#include "lockstep/autograd/ops/reduce.hpp"
#include "lockstep/autograd/ops/reshape.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/nn/containers.hpp"
#include "lockstep/nn/module.hpp"

namespace lockstep {
namespace detail {

/// A weight or bias of a layer in which each output reads `fan_in` inputs.
Parameter scaled_by_fan_in(Shape shape, std::size_t fan_in);

struct AdapterAccess;
struct AdapterSetup;

}  // namespace detail

/// [..., in] to [..., out].
class Linear : public Module {
 public:
  Linear(std::size_t in, std::size_t out, bool with_bias = true);

  Tensor forward(const Tensor& x) override { return detail::affine("linear", x, operands()); }

  /// For the library's ops that fuse this layer with another step.
  detail::LinearOperands operands() const;

  Parameter& weight;  ///< [out, in]
  Parameter& bias;    ///< [out], or undefined

 protected:
  /// For a layer whose files store its weight in another layout.
  Linear(Parameter matrix, Parameter shift, detail::WeightLayout layout)
      : weight(add_parameter("weight", std::move(matrix))),
        bias(add_parameter("bias", std::move(shift))),
        layout_(layout) {}

 private:
  friend struct detail::AdapterAccess;
  friend class LinearSlices;
  friend void set_matmul(Module& model, Matmul matmul);

  detail::WeightLayout layout_ = detail::WeightLayout::out_in;
  detail::MatmulChoice matmul_;
  // Undefined until `add_adapters`. The names are PEFT's.
  Parameter& adapter_a_ = add_parameter("lora_A.weight", {});
  Parameter& adapter_b_ = add_parameter("lora_B.weight", {});
  double adapter_scale_ = 1;
  double adapter_dropout_ = 0;
  bool adapter_is_off_ = false;
  const detail::LowRankOps* adapter_ops_ = nullptr;
  std::shared_ptr<detail::AdapterSetup> adapter_setup_;  // One for the whole model.
  std::vector<Linear*> slices_;  // Once it is split, it computes the running slice.
};

/// Integers [...] below `count` to [..., width].
class Embedding : public Module {
 public:
  Embedding(std::size_t count, std::size_t width)
      : weight(add_parameter("weight", Parameter({count, width}, Init::normal(0, 1)))) {}

  Tensor forward(const Tensor& ids) override { return embedding(ids, weight); }

  Parameter& weight;  ///< [count, width]
};

class LayerNorm : public Module {
 public:
  explicit LayerNorm(std::size_t width, double epsilon = 1e-5)
      : weight(add_parameter("weight", Parameter({width}, Init::constant(1)))),
        bias(add_parameter("bias", Parameter({width}, Init::constant(0)))),
        epsilon_(epsilon) {}

  Tensor forward(const Tensor& x) override { return layer_norm(x, weight, bias, epsilon_); }

  Parameter& weight;
  Parameter& bias;

 private:
  double epsilon_;
};

class RMSNorm : public Module {
 public:
  explicit RMSNorm(std::size_t width, double epsilon = 1e-6)
      : weight(add_parameter("weight", Parameter({width}, Init::constant(1)))), epsilon_(epsilon) {}

  Tensor forward(const Tensor& x) override { return rms_norm(x, weight, epsilon_); }

  Parameter& weight;

 private:
  double epsilon_;
};

/// Does nothing in eval mode.
class Dropout : public Module {
 public:
  explicit Dropout(double probability = 0.5)
      : probability_(detail::checked_probability("dropout", probability)) {}

  Tensor forward(const Tensor& x) override { return dropout(x, probability_, training()); }

 private:
  double probability_;
};

class ReLU : public Module {
 public:
  Tensor forward(const Tensor& x) override { return relu(x); }
};

class Tanh : public Module {
 public:
  Tensor forward(const Tensor& x) override { return tanh(x); }
};

class GELU : public Module {
 public:
  explicit GELU(Gelu form = Gelu::erf) : form_(form) {}

  Tensor forward(const Tensor& x) override { return gelu(x, form_); }

 private:
  Gelu form_;
};

/// Joins all dimensions but the first.
class Flatten : public Module {
 public:
  Tensor forward(const Tensor& x) override { return flatten(x, 1); }
};

// lockstep/nn.hpp makes these public.
namespace detail::nn_only {

/// The reverse of `Flatten`: [batch, n] to [batch, shape...].
class Unflatten : public Module {
 public:
  explicit Unflatten(Shape shape) : shape_(std::move(shape)) {}

  LOCKSTEP_INLINE Tensor forward(const Tensor& x) override;

 private:
  Shape shape_;
};

}  // namespace detail::nn_only
}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/nn/layers.ipp"
#endif
