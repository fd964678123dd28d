#pragma once

#include "lockstep/core/inline.hpp"
#include "lockstep/nn/containers.hpp"

namespace lockstep {

LOCKSTEP_INLINE Module& ModuleList::operator[](std::size_t index) const {
  if (index >= size()) {
    detail::fail("a list of ", size(), " layers has no layer ", index);
  }
  return layers_[index];
}

LOCKSTEP_INLINE Tensor Sequential::forward(const Tensor& input) {
  return through_stages([&] {
    return run_links(input, size(),
                     [this](std::size_t layer, const Tensor& x) { return (*this)[layer](x); });
  });
}

LOCKSTEP_INLINE Sequential::Links Sequential::chain_links() {
  Links links;
  for (Module& layer : *this) {
    links.push_back({&layer});
  }
  return links;
}

LOCKSTEP_INLINE Tensor forward_loss(Module& model, const Tensor& input,
                                    const std::function<Tensor(const Tensor& output)>& criterion,
                                    detail::Where where) {
  const detail::Caller caller(where);
  const std::shared_ptr<detail::Stage> stage = detail::stage_of(model);
  const auto body = [&] {
    const Tensor output = model(input);
    return stage && !output.defined() ? output : criterion(output);
  };
  return stage ? stage->call(body, Shape{}) : body();
}

}  // namespace lockstep
