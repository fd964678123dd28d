#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/autograd/recompute.hpp"
#include "lockstep/core/inline.hpp"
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
  /// For modules of which a pass calls only some, as with experts. `called` is 1 for those that
  /// this rank needs. It becomes 1 for those that it must call, since another rank needs its shard.
  virtual void choose(std::span<const std::shared_ptr<CallHook>> hooks,
                      std::span<std::int64_t> called) = 0;
};

class CallBracket {
 public:
  explicit CallBracket(std::shared_ptr<CallHook> hook);
  CallBracket(const CallBracket&) = delete;
  CallBracket& operator=(const CallBracket&) = delete;
  ~CallBracket();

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
  LOCKSTEP_INLINE virtual Tensor forward(const Tensor& input);

  Tensor operator()(const Tensor& input, detail::Where where = {});

  /// Runs `body` as a call of this module, for a method with other arguments than `forward`'s.
  /// Recomputation runs `body` again during backward, so it must capture its tensors by value.
  Tensor call(const std::function<Tensor()>& body, detail::Where where = {});

  /// Every parameter of this module and those inside it. A tied one appears once, where first met.
  std::vector<Parameter> parameters() const;

  /// The same, with dotted paths such as "blocks.0.weight".
  std::vector<Named<Parameter>> named_parameters() const;

  std::vector<Named<Tensor>> named_buffers() const;

  bool training() const { return training_; }
  void train(bool on = true);
  void eval() { train(false); }

  /// Keeps none of this module's activations, and computes them again during backward.
  void set_recompute(bool on = true);

  /// Converts the parameters and the floating-point buffers to float32 or float64.
  void to(DType dtype);

  /// Freezes, or unfreezes, every parameter of this module and those inside it.
  void freeze(bool frozen = true) const;

  void zero_grad() const;

 protected:
  /// Assigning another parameter to the returned reference ties the two.
  Parameter& add_parameter(std::string name, Parameter parameter);

  /// A tensor that is saved with the model but not trained, such as a running mean. See
  /// `update_buffer`.
  Tensor& add_buffer(std::string name, const Tensor& buffer);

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

  Tensor call_on(const Tensor& input, const detail::Forward& body, detail::Where where);

  template <class T>
  static T& add(std::list<Named<T>>& entries, std::string name, T value) {
    if (detail::any_where(entries, [&](const Named<T>& entry) { return entry.name == name; })) {
      detail::fail("this module already has a member named ", name);
    }
    entries.push_back({std::move(name), std::move(value)});
    return entries.back().value;
  }

  void visit(const std::string& prefix,
             detail::FunctionRef<const std::string&, const Module&> visitor) const;

  /// What a call may depend on or change, besides its arguments and parameters.
  struct Snapshot {
    Module* module;
    bool training;
    std::vector<Tensor> buffers;

    void swap();
  };

  void snapshot(std::vector<Snapshot>& all);

  /// `body`, made to see the present modes and buffers when it runs again, and to change none then.
  std::function<Tensor()> repeatable(const std::function<Tensor()>& body);

  static Tensor recomputed_call(Module& module, const std::function<Tensor()>& body);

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
  static void add_parameter(Module& module, std::string name, Parameter parameter);
  static void add_child(Module& module, std::string name, std::shared_ptr<Module> child);
  static bool is_container(const Module& module) { return module.is_container(); }
  static bool& training(Module& module) { return module.training_; }
  static bool& recompute(Module& module) { return module.recompute_; }
  static std::weak_ptr<CallHook>& hook(Module& module) { return module.hook_; }
  static AroundForward& around(Module& module) { return module.around_; }
  static Tensor call_on(Module& module, const Tensor& input, const Forward& body, Where where);
};

/// `model` and each module inside it, once, parents first.
LightVector<Named<Module*>> named_modules(Module& model);

}  // namespace detail
}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/nn/module.ipp"
#endif
