#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/core/cores.hpp"
#include "lockstep/core/dtype.hpp"
#include "lockstep/nn/dry_run.hpp"

namespace lockstep {

/// One micro-batch of a language model's loss and its backward pass.
struct Workload {
  std::size_t samples = 1;
  std::size_t context = 1;
  DType dtype = DType::float32;  ///< Of the arithmetic: float32 or float64.
  bool recompute = false;        ///< Whether each block is recomputed.
};

/// The bytes of activations and working space that one micro-batch holds. The head is the last
/// layer with parameters that forward calls, and a block is an element of a container.
struct Footprint {
  std::size_t kept = 0;   ///< At the end of forward.
  std::size_t head = 0;   ///< The most during the head's forward and backward.
  std::size_t block = 0;  ///< The most at any other time.
  std::size_t freed = 0;  ///< By the last block's backward.
  /// The whole pass, call by call. If it is set, `plan` follows it and not the four figures.
  std::shared_ptr<const detail::PassRecord> record{};
};

namespace detail {

/// While it exists, this thread has the share of the cores that `launch` gives each of `ranks`.
class AsThreadRank : Override<std::size_t> {
 public:
  explicit AsThreadRank(std::size_t ranks)
      : Override(context().cores,
                 ranks > 1 ? std::max<std::size_t>(usable_cores() / ranks, 1) : context().cores) {}
};

/// The four figures of a pass of `model`.
inline Footprint summarise(const PassRecord& record, Module& model) {
  using Kind = PassEvent::Kind;
  const std::vector<Named<Module*>> modules = named_modules(model);
  std::vector<const Module*> blocks;
  for (const Named<Module*>& module : modules) {
    if (blocks.empty() && ModuleAccess::is_container(*module.value)) {
      for (const auto& child : ModuleAccess::children(*module.value)) {
        blocks.push_back(child.value.get());
      }
    }
  }
  Footprint figures{.kept = record.events.back().live};
  bool in_backward = false;
  bool past_head = false;
  std::vector<std::size_t> around_block;  // What is live at each event of the last block.
  for (const PassEvent& event : record.events) {
    const bool is_call = event.kind == Kind::enter || event.kind == Kind::leave;
    if (event.kind == Kind::backward) {
      in_backward = true;
      figures.kept = event.live;
    } else if (is_call) {
      const Module* module = modules[event.subject].value;
      const bool has_parameters = !ModuleAccess::own_parameters(*module).empty();
      if (has_parameters && !in_backward && event.kind == Kind::enter) {
        // So the layer before this one was not the head.
        figures.block = std::max(figures.block, std::exchange(figures.head, 0));
      }
      past_head = past_head || (has_parameters && in_backward && event.kind == Kind::leave);
      if (in_backward && !blocks.empty() && module == blocks.back()) {
        around_block.push_back(event.live);
      }
    }
    std::size_t& most = past_head ? figures.block : figures.head;
    most = std::max(most, event.most);
  }
  if (!around_block.empty()) {
    figures.freed = around_block.front() - std::min(around_block.front(), around_block.back());
  }
  return figures;
}

}  // namespace detail

/// The footprint of `loss`, which computes one micro-batch's loss with `model`, and of its backward
/// pass. It comes from a dry run, which computes no values, takes next to no memory and leaves the
/// model as it was. Tensors that `loss` makes are counted, and the integers among them are zeros.
/// Kernels take working space for each thread, so `thread_ranks` says how many ranks `launch` will
/// divide this machine's cores among.
inline Footprint footprint(Module& model, const std::function<Tensor()>& loss,
                           std::size_t thread_ranks = 1) {
  const detail::AsThreadRank threads(thread_ranks);
  const auto record = std::make_shared<const detail::PassRecord>(detail::record_pass(model, loss));
  Footprint figures = detail::summarise(*record, model);
  figures.record = record;
  return figures;
}

}  // namespace lockstep
