#pragma once

// More activations as layers, for use in a `Sequential`.

#include "lockstep/autograd/ops/activations.hpp"
#include "lockstep/autograd/ops/normalize.hpp"
#include "lockstep/nn/module.hpp"

namespace lockstep {
namespace detail {

/// The layer of a function that has no settings.
template <Tensor (*Function)(const Tensor&)>
class FunctionLayer : public Module {
 public:
  Tensor forward(const Tensor& x) override { return Function(x); }
};

/// The layer of a function that has one setting.
template <class Setting, Tensor (*Function)(const Tensor&, Setting)>
class SettingLayer : public Module {
 public:
  explicit SettingLayer(Setting setting) : setting_(setting) {}

  Tensor forward(const Tensor& x) override { return Function(x, setting_); }

 private:
  Setting setting_;
};

}  // namespace detail

class Identity : public Module {
 public:
  Tensor forward(const Tensor& x) override { return x; }
};

class Sigmoid : public detail::FunctionLayer<sigmoid> {};
class LogSigmoid : public detail::FunctionLayer<logsigmoid> {};
class SiLU : public detail::FunctionLayer<silu> {};
class Mish : public detail::FunctionLayer<mish> {};
class ReLU6 : public detail::FunctionLayer<relu6> {};
class Hardsigmoid : public detail::FunctionLayer<hardsigmoid> {};
class Hardswish : public detail::FunctionLayer<hardswish> {};

class LeakyReLU : public detail::SettingLayer<double, leaky_relu> {
 public:
  explicit LeakyReLU(double negative_slope = 0.01) : SettingLayer(negative_slope) {}
};

class ELU : public detail::SettingLayer<double, elu> {
 public:
  explicit ELU(double alpha = 1) : SettingLayer(alpha) {}
};

class Softplus : public detail::SettingLayer<double, softplus> {
 public:
  explicit Softplus(double beta = 1) : SettingLayer(beta) {}
};

class Softmax : public detail::SettingLayer<int, softmax> {
 public:
  explicit Softmax(int dim = -1) : SettingLayer(dim) {}
};

class LogSoftmax : public detail::SettingLayer<int, log_softmax> {
 public:
  explicit LogSoftmax(int dim = -1) : SettingLayer(dim) {}
};

}  // namespace lockstep
