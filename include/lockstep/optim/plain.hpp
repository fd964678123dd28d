#pragma once

#include <cmath>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/kernels/exact_sum.hpp"
#include "lockstep/nn/module.hpp"
#include "lockstep/optim/optimizer.hpp"

namespace lockstep {
namespace detail {

inline Address address_of(const Tensor& tensor) {
  return tensor.defined() ? Address{tensor.dtype(), Access::bytes(tensor)} : Address{};
}

/// Weights and gradients where a single thread has them: whole, in the parameters.
class InParameters final : public Placement {
 public:
  void admit(const Parameter& parameter) override {
    state_of(parameter);  // Refuses an undefined one.
    parameters_.push_back(parameter);
  }

  Piece piece(const Parameter& parameter) override {
    return {.range = {0, parameter.numel()},
            .replicated = true,
            .weights = address_of(parameter),
            .model_copy = {},
            .grads = parameter.frozen() ? Address{} : address_of(parameter.grad())};
  }

  double grad_norm() override {
    ExactSum squares;
    for (const Tensor& gradient : gradients()) {
      dispatch(gradient.dtype(), [&]<class T>(T) {
        squares.add_squares(gradient.values<T>().data(), gradient.numel());
      });
    }
    return std::sqrt(squares.value());
  }

  void clip(double factor) override {
    for (const Tensor& gradient : gradients()) {
      std::byte* values = Access::bytes(gradient);
      scale_values(values, gradient.dtype(), factor, values, gradient.dtype(), gradient.numel());
    }
  }

  bool begin_step(const std::string& settings) override {
    for (const std::shared_ptr<Owner>& owner : owners()) {
      owner->before_plain_step(settings);
    }
    return true;
  }

  void assemble(const Parameter& parameter, Range range, void* out) override {
    (address_of(parameter) + range.begin).read(out, range.size());
  }

  void count(MemoryBytes& total) const override {
    for (const Parameter& parameter : parameters_) {
      const std::size_t bytes = parameter.numel() * size_of(parameter.dtype());
      total.params += Access::values(parameter).storage ? bytes : 0;
      total.grads += parameter.grad().defined() ? bytes : 0;
    }
  }

 private:
  std::vector<std::shared_ptr<Owner>> owners() const {
    std::vector<std::shared_ptr<Owner>> found;
    for (const Parameter& parameter : parameters_) {
      const std::shared_ptr<Owner> owner = state_of(parameter).owner.lock();
      if (owner && std::find(found.begin(), found.end(), owner) == found.end()) {
        owner->require_whole_gradients();
        found.push_back(owner);
      }
    }
    return found;
  }

  std::vector<Tensor> gradients() const {
    owners();
    std::vector<Tensor> found;
    for (const Parameter& parameter : parameters_) {
      if (!parameter.frozen() && parameter.grad().defined()) {
        found.push_back(parameter.grad());
      }
    }
    return found;
  }

  std::vector<Parameter> parameters_;
};

}  // namespace detail

/// An optimizer for one thread, or for use under `DDP`. See rule.hpp for what a rule is.
template <class Rule>
class PlainOptimizer : public detail::OptimizerOf<Rule> {
 public:
  explicit PlainOptimizer(const std::vector<Parameter>& parameters,
                          const typename Rule::Options& options = {})
      : detail::OptimizerOf<Rule>(options) {
    this->start(std::make_shared<detail::InParameters>(), parameters);
  }

  explicit PlainOptimizer(const Module& model, const typename Rule::Options& options = {})
      : PlainOptimizer(model.parameters(), options) {}
};

}  // namespace lockstep
