#pragma once

// LoRA (Hu et al., 2021). The model is frozen, and each chosen linear layer computes
// x W^T + (alpha / rank) x A^T B^T, of which only the thin matrices A and B are trained.

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/nn/adapter_base.hpp"
#include "lockstep/nn/layers.hpp"
#include "lockstep/nn/token_rows.hpp"

namespace lockstep {

struct AdapterOptions {
  static constexpr std::size_t most_rank = 4096;

  std::size_t rank = 16;
  std::optional<double> alpha{};  ///< Twice the rank by default.
  /// Patterns for `matches_glob`. None, or "all-linear", is every `Linear` but lm_head and
  /// those in routed experts, which "experts" selects.
  std::vector<std::string> targets{};
  bool rank_stabilized = false;  ///< Divides alpha by the square root of the rank (rsLoRA).
  std::string base{};  ///< The base model's folder or hub name, which a saved adapter records.
  double dropout = 0;  ///< Of each adapter's input, in training mode.
  /// Tokens whose rows of a `LanguageModel`'s embedding and head are trained too, such as an end of
  /// turn that the base never learned.
  /// `make_optimizer` gives those rows ten times the learning rate.
  std::vector<std::int32_t> tokens{};

  double alpha_or_default() const { return alpha.value_or(2 * static_cast<double>(rank)); }
  double scale() const;
};

namespace detail {

class ModelFiles;

/// What the adapters of one model share.
struct AdapterSetup {
  AdapterOptions options;
  AdapterBase base;
  std::vector<TokenRows> rows{};
  std::shared_ptr<const ModelFiles> files{};  ///< Those that the base was read from, if known.
};

struct AdapterAccess {
  static const std::shared_ptr<AdapterSetup>& setup(const Linear& layer);
  static const Parameter& a(const Linear& layer) { return layer.adapter_a_; }
  static const Parameter& b(const Linear& layer) { return layer.adapter_b_; }

  /// B starts at zero, so the layer computes what it did. A starts as PEFT's does.
  static void attach(Linear& layer, const std::shared_ptr<AdapterSetup>& setup);

  static void set_dropout(Linear& layer, double probability);
  static bool& is_off(Linear& layer) { return layer.adapter_is_off_; }
};

/// Each once, in the order of `named_parameters`.
std::vector<Named<Linear*>> linear_layers(const Module& model);

std::vector<Named<Linear*>> adapted_layers(const Module& model);

/// Null if the model has no adapters.
std::shared_ptr<AdapterSetup> adapter_setup(const Module& model);

std::vector<Parameter> trained_token_rows(const Module& model);

/// Whether `parameter` is one that adapters rest on, and that no checkpoint needs to hold.
bool is_frozen_base(const AdapterSetup* setup, const Parameter& parameter);

/// The adapters and trained rows alone, under the names that they have in the model.
class AdapterParameters : public Module {
 public:
  explicit AdapterParameters(const Module& model);
};

/// Gives a model that has adapters, and no trained rows yet, those of `tokens`.
void add_token_rows(Module& model, const TokenLists& tokens);

void attach_adapters(Module& model, const std::vector<Named<Linear*>>& layers,
                     const AdapterOptions& options);
bool has_adapters(const Module& model);

}  // namespace detail

/// Freezes `model`, and gives its linear layers adapters, which change nothing until they are
/// trained. Call it after loading the weights, and before sharding or making an optimizer. A target
/// that matches no linear layer is an error.
void add_adapters(Module& model, const AdapterOptions& options = {});

/// Changes the dropout of the adapters that `model` has, such as those loaded from a folder.
void set_adapter_dropout(Module& model, double probability);

/// While this exists, `model` computes what its base does, and ops record no history. So the model
/// that training started from takes no memory of its own.
class AdaptersOff {
 public:
  explicit AdaptersOff(Module& model);

  /// Whether the model has adapters, and all of its base is frozen, so that training cannot move
  /// it.
  bool base_is_fixed() const { return base_is_fixed_; }

 private:
  bool base_is_fixed_ = false;
  NoGrad no_grad_;
  std::list<detail::Override<bool>> layers_;
  std::list<detail::Override<detail::TokenRows>> rows_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/nn/adapters.ipp"
#endif
