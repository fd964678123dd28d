#pragma once

// An optimizer that is chosen at run time.

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <type_traits>

#include "lockstep/dist/zero.hpp"
#include "lockstep/nn/adapters.hpp"
#include "lockstep/optim/adafactor.hpp"
#include "lockstep/optim/adamw.hpp"
#include "lockstep/optim/adamw8.hpp"
#include "lockstep/optim/sgd.hpp"
#include "lockstep/parallel/diloco.hpp"
#include "lockstep/train/ranks.hpp"

namespace lockstep {

enum class OptimizerKind : std::uint8_t { adamw, adamw8, adafactor, sgd };

constexpr std::string_view name_of(OptimizerKind kind) {
  return std::array{"adamw", "adamw8", "adafactor", "sgd"}.at(static_cast<std::size_t>(kind));
}

struct OptimizerOptions {
  OptimizerKind kind = OptimizerKind::adamw;
  double lr = 1e-3;
  double beta1 = 0.9;       ///< For AdamW and AdamW8.
  double beta2 = 0.999;     ///< For AdamW and AdamW8.
  double momentum = 0;      ///< For SGD.
  double weight_decay = 0;  ///< For tensors of two or more dimensions: no bias or norm decays.
  std::optional<DiLoCoOptions> diloco{};  ///< If set, the optimizer is the inner one of `DiLoCo`.
};

namespace detail {

/// Returns `use(std::type_identity<Opt>{}, Opt::Options{...})` for the optimizer of `options`.
template <class Use>
auto visit_optimizer(const OptimizerOptions& options, const Use& use) {
  const double lr = options.lr;
  const double decay = options.weight_decay;
  if (options.kind == OptimizerKind::sgd) {
    return use(std::type_identity<SGD>{},
               SGD::Options{.lr = lr, .momentum = options.momentum, .weight_decay = decay});
  }
  if (options.kind == OptimizerKind::adafactor) {
    return use(std::type_identity<Adafactor>{},
               Adafactor::Options{.lr = lr, .weight_decay = decay});
  }
  const AdamW::Options adam{
      .lr = lr, .beta1 = options.beta1, .beta2 = options.beta2, .weight_decay = decay};
  return options.kind == OptimizerKind::adamw8 ? use(std::type_identity<AdamW8>{}, adam)
                                               : use(std::type_identity<AdamW>{}, adam);
}

}  // namespace detail

/// Shards `model` at `stage` over a `Comm` or a `Mesh`, and returns the optimizer that steps it.
std::unique_ptr<Optimizer> make_optimizer(int stage, Module& model, const detail::MeshGroups& ranks,
                                          const OptimizerOptions& options,
                                          const ShardOptions& sharding = {},
                                          detail::Where where = {});

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/train/optimizers.ipp"
#endif
