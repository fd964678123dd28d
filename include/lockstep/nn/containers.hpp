#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/nn/chain.hpp"
#include "lockstep/nn/module.hpp"
#include "lockstep/nn/side_loss.hpp"

namespace lockstep {

/// A list of layers named "0", "1" and so on. ZeRO gathers them one at a time.
class ModuleList : public Module {
 public:
  template <class Layer, class... Arguments>
  Layer& add(Arguments&&... arguments) {
    return add(std::make_shared<Layer>(std::forward<Arguments>(arguments)...));
  }

  /// A layer that is added twice shares its parameters.
  template <class Layer>
  Layer& add(std::shared_ptr<Layer> layer) {
    Layer& added = add_module(std::to_string(size()), std::move(layer));
    layers_.emplace_back(added);
    return added;
  }

  std::size_t size() const { return layers_.size(); }

  Module& operator[](std::size_t index) const;

  // As in `for (Module& layer : layers)`.
  auto begin() const { return layers_.begin(); }
  auto end() const { return layers_.end(); }

 private:
  bool is_container() const override { return true; }

  std::vector<std::reference_wrapper<Module>> layers_;
};

/// A list that calls its layers one after the other. A pipeline can cut it between any two.
class Sequential : public ModuleList, public detail::Chain {
 public:
  LOCKSTEP_INLINE Tensor forward(const Tensor& input) override;

 private:
  LOCKSTEP_INLINE Links chain_links() override;
};

/// `criterion(model(input))`, which must be one number. On a pipeline only the last stage runs
/// `criterion`, so the others need not wait for the model's output, and go on to the next
/// micro-batch. They wait only if they read the result.
Tensor forward_loss(Module& model, const Tensor& input,
                    const std::function<Tensor(const Tensor& output)>& criterion,
                    detail::Where where = {});

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/nn/containers.ipp"
#endif
