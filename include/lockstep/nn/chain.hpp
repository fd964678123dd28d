#pragma once

// A model whose forward pass is a chain of links, each of which reads only the output of the one
// before it. A pipeline can cut such a model between any two links.

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "lockstep/core/light/vector.hpp"
#include "lockstep/nn/module.hpp"

namespace lockstep::detail {

using Link = std::function<Tensor(std::size_t index, const Tensor& x)>;

Tensor run_links(Range links, Tensor x, const Link& link);

/// What the first stage needs to form a tied head's gradient; see models/tied_head.hpp.
struct HeadPass {
  Tensor input{};
  Tensor targets{};
  Tensor loss_gradient{};
  /// The first stage calls it, once it has received those three.
  std::function<void(const HeadPass&)> redo{};
};

/// One rank's part of a pipeline, as the model sees it.
class Stage {
 public:
  explicit Stage(std::vector<Parameter> tied) : tied_head(std::move(tied)) {}
  virtual ~Stage() = default;

  /// See `Chain::run_links`.
  virtual Tensor run(const Tensor& input, const Link& link,
                     std::span<const Tensor> other_inputs) = 0;
  /// See `Chain::through_stages`.
  virtual Tensor call(const std::function<Tensor()>& body, const std::optional<Shape>& shape) = 0;
  /// Makes `head` a part of this micro-batch's backward pass. Every stage calls it.
  virtual void send_back(std::shared_ptr<HeadPass> head) = 0;

  /// The parameters of the chain's head, if the first link has them all and no other link has any.
  const std::vector<Parameter> tied_head;
};

class Chain {
 public:
  using Links = LightVector<LightVector<Module*>>;

  virtual ~Chain() = default;

  /// The modules that each link calls. Whatever follows the last link belongs to it.
  virtual Links chain_links() = 0;
  /// The layer in the last link whose loss the first stage can run again.
  virtual Module* chain_head() { return nullptr; }

  /// Passes `x` through `link(0, x)` to `link(count - 1, x)`. A pipeline stage runs only its own
  /// links, and unless it is the last, sends their output on and returns an undefined tensor.
  /// The stages must agree on `other_inputs`, which the links read too. Any may be undefined.
  Tensor run_links(const Tensor& x, std::size_t count, const Link& link,
                   std::span<const Tensor> other_inputs = {}) const;

  /// Runs `body`, which calls `run_links` once, and gives every stage the last stage's result. If
  /// its `shape` is known, a stage does not wait for the result unless it reads the values.
  Tensor through_stages(const std::function<Tensor()>& body,
                        const std::optional<Shape>& shape = {}) const;

  std::weak_ptr<Stage> pipeline_stage;  ///< Set while the model is cut into stages.
};

/// This rank's stage of `model`, or of a model that it wraps. Null without a pipeline.
std::shared_ptr<Stage> stage_of(const Module& model);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/nn/chain.ipp"
#endif
