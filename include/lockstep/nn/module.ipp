#pragma once

#include <algorithm>
#include <mutex>

#include "lockstep/autograd/dry_scope.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/nn/module.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE CallBracket::CallBracket(std::shared_ptr<CallHook> hook) : hook_(std::move(hook)) {
  if (hook_) {
    hook_->enter();
  }
}

LOCKSTEP_INLINE CallBracket::~CallBracket() {
  if (hook_) {
    hook_->leave();
  }
}

}  // namespace detail

LOCKSTEP_INLINE Tensor Module::forward(const Tensor& /*input*/) {
  detail::fail("this module was called, but does not override forward");
}

LOCKSTEP_INLINE Tensor Module::operator()(const Tensor& input, detail::Where where) {
  return call_on(
      input, [this](const Tensor& x) { return forward(x); }, where);
}

LOCKSTEP_INLINE Tensor Module::call(const std::function<Tensor()>& body, detail::Where where) {
  const detail::Caller caller(where);
  const auto run = [&] {
    const detail::CallBracket bracket(hook_.lock());
    return recompute_ && detail::graph().recording ? recomputed_call_(*this, body) : body();
  };
  detail::DryScope* const dry = detail::DryScope::active();
  if (dry == nullptr) {
    return run();
  }
  Tensor result;
  dry->call(*this, [&] { result = run(); });
  return result;
}

LOCKSTEP_INLINE std::vector<Parameter> Module::parameters() const {
  std::vector<Parameter> found;
  for (Named<Parameter>& entry : named_parameters()) {
    found.push_back(std::move(entry.value));
  }
  return found;
}

LOCKSTEP_INLINE std::vector<Named<Parameter>> Module::named_parameters() const {
  std::vector<Named<Parameter>> found;
  detail::PointerSet seen;
  visit("", [&](const std::string& prefix, const Module& module) {
    for (const Named<Parameter>& entry : module.parameters_) {
      if (entry.value.defined() && seen.insert(&detail::state_of(entry.value))) {
        found.push_back({prefix + entry.name, entry.value});
        const std::lock_guard lock(detail::state_of(entry.value).mutex);
        if (entry.value.name().size() < found.back().name.size()) {
          detail::Access::values(entry.value).name = found.back().name;  // The fullest path.
        }
      }
    }
  });
  return found;
}

LOCKSTEP_INLINE std::vector<Named<Tensor>> Module::named_buffers() const {
  std::vector<Named<Tensor>> found;
  visit("", [&](const std::string& prefix, const Module& module) {
    for (const Named<Tensor>& entry : module.buffers_) {
      found.push_back({prefix + entry.name, entry.value});
    }
  });
  return found;
}

LOCKSTEP_INLINE void Module::train(bool on) {
  training_ = on;
  for (const auto& child : children_) {
    child.value->train(on);
  }
}

LOCKSTEP_INLINE void Module::set_recompute(bool on) {
  recompute_ = on;
  recomputed_call_ = &recomputed_call;
}

LOCKSTEP_INLINE void Module::to(DType dtype) {
  for (const Named<Parameter>& entry : parameters_) {
    if (entry.value.defined()) {
      entry.value.to(dtype);
    }
  }
  for (Named<Tensor>& entry : buffers_) {
    if (entry.value.dtype() == DType::float32 || entry.value.dtype() == DType::float64) {
      entry.value = entry.value.copy(dtype);
    }
  }
  for (const auto& child : children_) {
    child.value->to(dtype);
  }
}

LOCKSTEP_INLINE void Module::freeze(bool frozen) const {
  for (const Parameter& parameter : parameters()) {
    parameter.freeze(frozen);
  }
}

LOCKSTEP_INLINE void Module::zero_grad() const {
  for (const Parameter& parameter : parameters()) {
    parameter.zero_grad();
  }
}

LOCKSTEP_INLINE Parameter& Module::add_parameter(std::string name, Parameter parameter) {
  return add(parameters_, std::move(name), std::move(parameter));
}

LOCKSTEP_INLINE Tensor& Module::add_buffer(std::string name, const Tensor& buffer) {
  return add(buffers_, std::move(name), buffer.copy());
}

LOCKSTEP_INLINE Tensor Module::call_on(const Tensor& input, const detail::Forward& body,
                                       detail::Where where) {
  return call([this, input, body] { return around_ ? around_(input, body) : body(input); }, where);
}

LOCKSTEP_INLINE void Module::visit(
    const std::string& prefix,
    detail::FunctionRef<const std::string&, const Module&> visitor) const {
  visitor(prefix, *this);
  for (const auto& child : children_) {
    child.value->visit(child.name.empty() ? prefix : prefix + child.name + ".", visitor);
  }
}

LOCKSTEP_INLINE void Module::Snapshot::swap() {
  std::swap(module->training_, training);
  auto saved = buffers.begin();
  for (Named<Tensor>& entry : module->buffers_) {
    std::swap(entry.value, *saved++);
  }
}

LOCKSTEP_INLINE void Module::snapshot(std::vector<Snapshot>& all) {
  all.push_back({this, training_, {}});
  for (const Named<Tensor>& entry : buffers_) {
    all.back().buffers.push_back(entry.value.copy());
  }
  for (const auto& child : children_) {
    child.value->snapshot(all);
  }
}

LOCKSTEP_INLINE std::function<Tensor()> Module::repeatable(const std::function<Tensor()>& body) {
  const auto before = std::make_shared<std::vector<Snapshot>>();
  snapshot(*before);
  return [body, before, runs = std::make_shared<int>(0)] {
    if ((*runs)++ == 0) {
      return body();
    }
    std::for_each(before->begin(), before->end(), std::mem_fn(&Snapshot::swap));
    const auto restore = [](std::vector<Snapshot>* all) {
      std::for_each(all->rbegin(), all->rend(), std::mem_fn(&Snapshot::swap));
    };
    const std::unique_ptr<std::vector<Snapshot>, decltype(restore)> guard(before.get(), restore);
    return body();
  };
}

LOCKSTEP_INLINE Tensor Module::recomputed_call(Module& module,
                                               const std::function<Tensor()>& body) {
  return recompute(module.repeatable(body));
}

namespace detail {

LOCKSTEP_INLINE void ModuleAccess::add_parameter(Module& module, std::string name,
                                                 Parameter parameter) {
  module.add_parameter(std::move(name), std::move(parameter));
}

LOCKSTEP_INLINE void ModuleAccess::add_child(Module& module, std::string name,
                                             std::shared_ptr<Module> child) {
  module.add_module(std::move(name), std::move(child));
}

LOCKSTEP_INLINE Tensor ModuleAccess::call_on(Module& module, const Tensor& input,
                                             const Forward& body, Where where) {
  return module.call_on(input, body, where);
}

LOCKSTEP_INLINE LightVector<Named<Module*>> named_modules(Module& model) {
  LightVector<Named<Module*>> found{{"", &model}};
  PointerSet seen;
  seen.insert(&model);
  for (std::size_t index = 0; index < found.size(); ++index) {
    const std::string prefix = index == 0 ? "" : found[index].name + ".";
    for (const auto& child : ModuleAccess::children(*found[index].value)) {
      if (seen.insert(child.value.get())) {
        found.push_back({prefix + child.name, child.value.get()});
      }
    }
  }
  return found;
}

}  // namespace detail

}  // namespace lockstep
