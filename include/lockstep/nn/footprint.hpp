#pragma once

#include <array>
#include <cstddef>
#include <functional>

#include "lockstep/nn/module.hpp"

namespace lockstep {

/// One micro-batch: its loss, which `plan` runs, and the bytes of activations and working space
/// that it takes by itself.
struct Footprint {
  /// Gets the model that is planned, and the number of the micro-batch in its step.
  using Loss = std::function<Tensor(Module& model, std::size_t micro_batch)>;

  std::size_t kept = 0;  ///< At the end of forward.
  std::size_t peak = 0;  ///< The most at any moment of forward and backward.
  Loss loss{};
  bool trains = true;  ///< False if it was taken under `NoGrad`, for planning `evaluate`.
  /// `kept` and `peak` as they were measured, so that `plan` can refuse any others.
  std::array<std::size_t, 2> measured{};
};

namespace detail {

Footprint measure_footprint(Module& model, const Footprint::Loss& loss, std::size_t thread_ranks);

}  // namespace detail

/// The footprint of `loss`, which computes one micro-batch's loss with `model`. It comes from a dry
/// run, which computes no values, takes next to no memory and leaves the model as it was. Tensors
/// that `loss` makes are counted, and the integers among them are zeros. `plan` calls `loss` many
/// times, on any thread, so it must have no side effects, and whatever it refers to must last until
/// then. Kernels take working space for each thread, so `kept` and `peak` depend on how many
/// `thread_ranks` `launch` will divide this machine's cores among.
Footprint footprint(Module& model, const std::function<Tensor()>& loss,
                    std::size_t thread_ranks = 1);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/nn/footprint.ipp"
#endif
