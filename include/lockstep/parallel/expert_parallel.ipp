#pragma once

#include <memory>

#include "lockstep/core/inline.hpp"
#include "lockstep/parallel/expert_parallel.hpp"

namespace lockstep {

LOCKSTEP_INLINE void divide_experts(Module& model, int ranks) {
  using namespace detail;
  bool found = false;
  for (const Named<Module*>& module : named_modules(model)) {
    const auto* const list = dynamic_cast<const Experts*>(module.value);
    if (list == nullptr) {
      continue;
    }
    if (ranks < 1 || std::cmp_greater(ranks, list->size())) {
      fail(ranks, " ranks cannot divide the ", list->size(), " experts of ", module.name);
    }
    found = true;
    const auto count = static_cast<std::size_t>(ranks);
    for (std::size_t owner = 0; owner < count; ++owner) {
      const Range own = chunk_at(list->size(), count, owner);
      for (std::size_t expert = own.begin; expert < own.end; ++expert) {
        for (const Named<Module*>& layer : named_modules((*list)[expert])) {
          if (const auto* const matrix = dynamic_cast<const ExpertMatrix*>(layer.value)) {
            if (!state_of(matrix->weight).owner.expired()) {
              fail("cannot divide the experts now: ", module.name, " is sharded");
            }
            state_of(matrix->weight).expert = {owner, count, ExpertExchange::make};
          }
        }
      }
    }
  }
  if (!found && ranks != 1) {
    fail("this model has no experts for ", ranks, " ranks to divide");
  }
}

}  // namespace lockstep
