#pragma once

// Mixtures of experts. The tokens are grouped by expert, and each expert multiplies its group at
// once. Each expert is a unit of ZeRO, so only those that a pass uses are gathered or read from
// disk.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/nn/containers.hpp"
#include "lockstep/nn/expert_matrix.hpp"
#include "lockstep/nn/routing.hpp"

namespace lockstep {

struct ExpertOptions {
  std::size_t width = 0;
  std::size_t inner = 0;  ///< The width inside one expert.
  std::size_t experts = 8;
  std::size_t top_k = 2;
  bool normalize = true;         ///< Makes the weights of a token's experts add up to 1.
  std::size_t shared_inner = 0;  ///< The width of one more expert, which every token goes through.
  double balance = 0;            ///< The weight of the load-balancing loss, which is a side loss.
  double init_deviation = 0.02;
  std::string router = "gate";  ///< The name of the router's module.
};

namespace detail {

/// A gated MLP.
class Expert : public Module {
 public:
  Expert(std::size_t width, std::size_t inner, const Init& init, Activation activation)
      : gate_(add_module<ExpertMatrix>("gate_proj", width, inner, init)),
        up_(add_module<ExpertMatrix>("up_proj", width, inner, init, &gate_)),
        down_(add_module<ExpertMatrix>("down_proj", inner, width, init)),
        activation_(activation) {}

  /// Adds its weighted output to `total` in place, for the tokens of `x` that have these `slots` in
  /// `weights`. Returns `total` with that history.
  Tensor add_to(const Tensor& total, const Tensor& x, const Tensor& weights,
                const std::vector<std::int32_t>& slots) const;

  /// For a pass that sends it no token. Its gradient is then zero and not absent, so an optimizer
  /// steps it as it would a part of one tensor that holds all the experts.
  Tensor pass_over(const Tensor& total) const;

  /// Its weights and adapters that are not frozen.
  std::vector<Tensor> trained() const;
  const Parameter& first_weight() const { return gate_.weight; }

 private:
  Linear& gate_;
  Linear& up_;
  Linear& down_;
  Activation activation_;
};

class Experts;

/// Takes the tokens to experts on other ranks; see parallel/expert_parallel.hpp.
class ExpertRelay {
 public:
  virtual ~ExpertRelay() = default;
  virtual Tensor mix(const Experts& layer, const Tensor& x, const Routing& routing) = 0;
};

class Experts : public ModuleList {
 public:
  explicit Experts(const ExpertOptions& options, Activation activation = Activation::silu);

  /// `x` is [tokens, width]. A token's experts are added in the order of their indices.
  Tensor mix(const Tensor& x, const Routing& routing);

  Expert& expert(std::size_t index) const { return static_cast<Expert&>((*this)[index]); }

  std::weak_ptr<ExpertRelay> relay;  ///< Set while the experts are divided among ranks.
};

/// The shared expert. It has plain layers, which adapters treat as any others.
class SharedExpert : public Module {
 public:
  SharedExpert(std::size_t width, std::size_t inner)
      : gate_(add_module<Linear>("gate_proj", width, inner, false)),
        up_(add_module<Linear>("up_proj", width, inner, false)),
        down_(add_module<Linear>("down_proj", inner, width, false)) {}

  Tensor forward(const Tensor& x) override {
    const Tensor gate = silu(gate_(x));
    return down_(gate * up_(x));
  }

 private:
  Linear& gate_;
  Linear& up_;
  Linear& down_;
};

}  // namespace detail

/// [..., width] to the same shape. A router sends each token to its `top_k` best experts, which are
/// SwiGLU MLPs, and their outputs are added with the router's weights.
class MixtureOfExperts : public Module {
 public:
  explicit MixtureOfExperts(const ExpertOptions& options);

  LOCKSTEP_INLINE Tensor forward(const Tensor& x) override;

  // The two halves of `forward`, for [tokens, width].
  detail::Routing route(const Tensor& x);
  Tensor mix(const Tensor& x, const detail::Routing& routing);

 private:
  ExpertOptions options_;
  Module& router_;
  detail::Experts& experts_;
  Module* shared_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/nn/experts.ipp"
#endif
