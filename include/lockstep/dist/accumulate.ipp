#pragma once

#include "lockstep/core/inline.hpp"
#include "lockstep/dist/accumulate.hpp"
#include "lockstep/dist/detail/step.hpp"
#include "lockstep/nn/evaluating.hpp"

namespace lockstep {

LOCKSTEP_INLINE double accumulate(const std::vector<Parameter>& parameters,
                                  const std::vector<MicroBatch>& micro_batches,
                                  const LossFunction& loss, detail::Where where) {
  const detail::Caller caller(where);
  return detail::Step(parameters, micro_batches, loss, true).run();
}

LOCKSTEP_INLINE double accumulate(const Module& model, const std::vector<MicroBatch>& micro_batches,
                                  const LossFunction& loss, detail::Where where) {
  return accumulate(model.parameters(), micro_batches, loss, where);
}

LOCKSTEP_INLINE double evaluate(Module& model, const std::vector<MicroBatch>& micro_batches,
                                const LossFunction& loss, detail::Where where) {
  const detail::Caller caller(where);
  const detail::Evaluating mode(model);
  const NoGrad no_grad;
  return detail::Step(model.parameters(), micro_batches, loss, false).run();
}

}  // namespace lockstep
