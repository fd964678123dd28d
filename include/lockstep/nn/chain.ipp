#pragma once

#include "lockstep/core/inline.hpp"
#include "lockstep/nn/chain.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Tensor run_links(Range links, Tensor x, const Link& link) {
  for (std::size_t index = links.begin; index < links.end; ++index) {
    x = link(index, x);
  }
  return x;
}

LOCKSTEP_INLINE Tensor Chain::run_links(const Tensor& x, std::size_t count, const Link& link,
                                        std::span<const Tensor> other_inputs) const {
  const std::shared_ptr<Stage> stage = pipeline_stage.lock();
  return stage ? stage->run(x, link, other_inputs) : detail::run_links({0, count}, x, link);
}

LOCKSTEP_INLINE Tensor Chain::through_stages(const std::function<Tensor()>& body,
                                             const std::optional<Shape>& shape) const {
  const std::shared_ptr<Stage> stage = pipeline_stage.lock();
  return stage ? stage->call(body, shape) : body();
}

LOCKSTEP_INLINE std::shared_ptr<Stage> stage_of(const Module& model) {
  const auto* const chain = dynamic_cast<const Chain*>(&model);
  std::shared_ptr<Stage> stage = chain != nullptr ? chain->pipeline_stage.lock() : nullptr;
  for (const auto& child : ModuleAccess::children(model)) {
    stage = stage ? stage : stage_of(*child.value);
  }
  return stage;
}

}  // namespace lockstep::detail
