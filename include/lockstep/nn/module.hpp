#pragma once

#include <algorithm>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/autograd/recompute.hpp"
#include "lockstep/core/entry_point.hpp"
#include "lockstep/core/light/lookup.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/nn/buffer_updates.hpp"
#include "lockstep/nn/parameter.hpp"

namespace lockstep {

template <class T>
struct Named {
  std::string name;
  T value;
};

namespace detail {

/// Brackets each call of a module. This is where stage 3 gathers a layer and releases it.
class CallHook {
 public:
  virtual ~CallHook() = default;
  virtual void enter() = 0;
  virtual void leave() noexcept = 0;
};

class CallBracket {
 public:
  explicit CallBracket(std::shared_ptr<CallHook> hook) : hook_(std::move(hook)) {
    if (hook_) {
      hook_->enter();
    }
  }
  CallBracket(const CallBracket&) = delete;
  CallBracket& operator=(const CallBracket&) = delete;
  ~CallBracket() {
    if (hook_) {
      hook_->leave();
    }
  }

 private:
  std::shared_ptr<CallHook> hook_;
};

using Forward = std::function<Tensor(const Tensor&)>;
/// Runs in place of a module's `forward`, which it is given. This is how a module is split.
using AroundForward = std::function<Tensor(const Tensor& input, const Forward& forward)>;

struct ModuleAccess;

}  // namespace detail

/// A layer or a whole model: parameters, buffers and other modules, and a `forward` that uses them.
///
///     struct Scaled : Module {
///       Linear& inner = add_module<Linear>("inner", 4, 8);
///       Parameter& scale = add_parameter("scale", Parameter({8}, Init::constant(1)));
///       Tensor forward(const Tensor& x) override { return inner(x) * scale; }
///     };
class Module {
 public:
  Module() = default;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  virtual ~Module() = default;

  /// Override this, but call the module as `module(x)`, which makes its parameters usable first.
  virtual Tensor forward(const Tensor& /*input*/) {
    detail::fail("this module was called, but does not override forward");
  }

  Tensor operator()(const Tensor& input, detail::Where where = {}) {
    return call_on(
        input, [this](const Tensor& x) { return forward(x); }, where);
  }

  /// Runs `body` as a call of this module, for a method with other arguments than `forward`'s.
  /// Recomputation runs `body` again during backward, so it must capture its tensors by value.
  LOCKSTEP_ENTRY_POINT Tensor call(const std::function<Tensor()>& body, detail::Where where = {}) {
    const detail::Caller caller(where);
    const detail::CallBracket bracket(hook_.lock());
    return recompute_ && detail::graph().recording ? recomputed_call_(*this, body) : body();
  }

  /// Every parameter of this module and those inside it. A tied one appears once, where first met.
  std::vector<Parameter> parameters() const {
    std::vector<Parameter> found;
    for (const Named<Parameter>& entry : named_parameters()) {
      found.push_back(entry.value);
    }
    return found;
  }

  /// The same, with dotted paths such as "blocks.0.weight".
  LOCKSTEP_ENTRY_POINT std::vector<Named<Parameter>> named_parameters() const {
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

  std::vector<Named<Tensor>> named_buffers() const {
    std::vector<Named<Tensor>> found;
    visit("", [&](const std::string& prefix, const Module& module) {
      for (const Named<Tensor>& entry : module.buffers_) {
        found.push_back({prefix + entry.name, entry.value});
      }
    });
    return found;
  }

  bool training() const { return training_; }
  void train(bool on = true) {
    training_ = on;
    for (const auto& child : children_) {
      child.value->train(on);
    }
  }
  void eval() { train(false); }

  /// Keeps none of this module's activations, and computes them again during backward.
  void set_recompute(bool on = true) {
    recompute_ = on;
    recomputed_call_ = &recomputed_call;
  }

  /// Converts the parameters and the floating-point buffers to float32 or float64.
  LOCKSTEP_ENTRY_POINT void to(DType dtype) {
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

  /// Freezes, or unfreezes, every parameter of this module and those inside it.
  void freeze(bool frozen = true) const {
    for (const Parameter& parameter : parameters()) {
      parameter.freeze(frozen);
    }
  }

  void zero_grad() const {
    for (const Parameter& parameter : parameters()) {
      parameter.zero_grad();
    }
  }

 protected:
  /// Assigning another parameter to the returned reference ties the two.
  Parameter& add_parameter(std::string name, Parameter parameter) {
    return add(parameters_, std::move(name), std::move(parameter));
  }

  /// A tensor that is saved with the model but not trained, such as a running mean. See
  /// `update_buffer`.
  Tensor& add_buffer(std::string name, const Tensor& buffer) {
    return add(buffers_, std::move(name), buffer.copy());
  }

  template <class Layer, class... Arguments>
  Layer& add_module(std::string name, Arguments&&... arguments) {
    return add_module(std::move(name),
                      std::make_shared<Layer>(std::forward<Arguments>(arguments)...));
  }

  template <class Layer>
  Layer& add_module(std::string name, std::shared_ptr<Layer> layer) {
    if (!layer) {
      detail::fail("module ", name, " is a null pointer");
    }
    Layer& added = *layer;
    add<std::shared_ptr<Module>>(children_, std::move(name), std::move(layer));
    return added;
  }

  /// True for a mere list of layers. ZeRO gathers the elements of such a list one at a time.
  virtual bool is_container() const { return false; }

 private:
  friend struct detail::ModuleAccess;

  Tensor call_on(const Tensor& input, const detail::Forward& body, detail::Where where) {
    return call([this, input, body] { return around_ ? around_(input, body) : body(input); },
                where);
  }

  template <class T>
  static T& add(std::list<Named<T>>& entries, std::string name, T value) {
    if (detail::any_where(entries, [&](const Named<T>& entry) { return entry.name == name; })) {
      detail::fail("this module already has a member named ", name);
    }
    entries.push_back({std::move(name), std::move(value)});
    return entries.back().value;
  }

  void visit(const std::string& prefix,
             detail::FunctionRef<const std::string&, const Module&> visitor) const {
    visitor(prefix, *this);
    for (const auto& child : children_) {
      child.value->visit(child.name.empty() ? prefix : prefix + child.name + ".", visitor);
    }
  }

  /// What a call may depend on or change, besides its arguments and parameters.
  struct Snapshot {
    Module* module;
    bool training;
    std::vector<Tensor> buffers;

    void swap() {
      std::swap(module->training_, training);
      auto saved = buffers.begin();
      for (Named<Tensor>& entry : module->buffers_) {
        std::swap(entry.value, *saved++);
      }
    }
  };

  void snapshot(std::vector<Snapshot>& all) {
    all.push_back({this, training_, {}});
    for (const Named<Tensor>& entry : buffers_) {
      all.back().buffers.push_back(entry.value.copy());
    }
    for (const auto& child : children_) {
      child.value->snapshot(all);
    }
  }

  /// `body`, made to see the present modes and buffers when it runs again, and to change none then.
  std::function<Tensor()> repeatable(const std::function<Tensor()>& body) {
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

  static Tensor recomputed_call(Module& module, const std::function<Tensor()>& body) {
    return recompute(module.repeatable(body));
  }

  // Lists, so that the references handed out stay valid.
  std::list<Named<Parameter>> parameters_;
  std::list<Named<Tensor>> buffers_;
  std::list<Named<std::shared_ptr<Module>>> children_;
  std::weak_ptr<detail::CallHook> hook_;
  detail::AroundForward around_;
  bool training_ = true;
  bool recompute_ = false;
  // A pointer, so that only a program that calls `set_recompute` compiles recomputation.
  Tensor (*recomputed_call_)(Module&, const std::function<Tensor()>&) = nullptr;
};

namespace detail {

/// How `dist` and the dry run see the tree of modules.
struct ModuleAccess {
  static const auto& own_parameters(const Module& module) { return module.parameters_; }
  static auto& own_buffers(Module& module) { return module.buffers_; }
  static const auto& children(const Module& module) { return module.children_; }
  static void add_parameter(Module& module, std::string name, Parameter parameter) {
    module.add_parameter(std::move(name), std::move(parameter));
  }
  static void add_child(Module& module, std::string name, std::shared_ptr<Module> child) {
    module.add_module(std::move(name), std::move(child));
  }
  static bool is_container(const Module& module) { return module.is_container(); }
  static bool& training(Module& module) { return module.training_; }
  static bool& recompute(Module& module) { return module.recompute_; }
  static std::weak_ptr<CallHook>& hook(Module& module) { return module.hook_; }
  static AroundForward& around(Module& module) { return module.around_; }
  static Tensor call_on(Module& module, const Tensor& input, const Forward& body, Where where) {
    return module.call_on(input, body, where);
  }
};

/// `model` and each module inside it, once, parents first.
inline LightVector<Named<Module*>> named_modules(Module& model) {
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
