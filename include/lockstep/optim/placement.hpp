#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "lockstep/core/buffer.hpp"
#include "lockstep/nn/parameter.hpp"
#include "lockstep/optim/loss_scale.hpp"

namespace lockstep::detail {

/// This rank's part of one parameter. Each address is that of element `range.begin`.
struct Piece {
  Range range;              ///< Which of the parameter's elements.
  bool replicated = false;  ///< Whether every rank holds all of it.
  Address weights;          ///< At full precision.
  Address model_copy;       ///< If set, the model's own copy, which follows `weights`.
  Address grads;            ///< Unset if the parameter has no gradient this step.
  double grad_factor = 1;   ///< What turns `grads` into the mean.
  double clip_factor = 1;   ///< Applied after that, with a rounding of its own.
};

/// Where an optimizer finds weights and gradients: in the parameters themselves, or sharded over
/// ranks. It is the only difference between a plain optimizer and a ZeRO one.
class Placement {
 public:
  virtual ~Placement() = default;

  virtual Piece piece(const Parameter& parameter) = 0;
  /// Called for each parameter that joins the optimizer.
  virtual void admit(const Parameter& parameter) = 0;

  /// The norm of all gradients together, and the way to scale them.
  virtual double grad_norm() = 0;
  virtual void clip(double factor) = 0;

  /// Makes the gradients final. Returns false if the step is to be skipped.
  virtual bool begin_step(const std::string& settings) = 0;
  /// Makes every rank's model follow its pieces' `model_copy` copies.
  virtual void end_step() {}
  /// Runs `write`, which changes the pieces' `weights`, and makes every rank's model follow them.
  virtual void set_weights(const std::function<void()>& write) { write(); }

  virtual void gather() {}
  /// Gives every rank the elements `range` of a parameter, at full precision.
  virtual void assemble(const Parameter& parameter, Range range, void* out) = 0;
  virtual void count(MemoryBytes& total) const = 0;

  virtual void sum_across(std::span<std::int64_t> /*values*/) {}
  virtual void max_across(std::span<std::int64_t> /*values*/) {}
  virtual std::shared_ptr<Disk> disk() const { return nullptr; }
  virtual LossScale* loss_scale() { return nullptr; }
};

}  // namespace lockstep::detail
