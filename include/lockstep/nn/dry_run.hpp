#pragma once

// A dry run is the real forward and backward pass with shapes and no data. Every op makes the
// tensors and working space that it always does, but the ledger only counts them, kernels skip
// their loops, and no parameter is initialised. So it knows any op and any module.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/nn/module.hpp"

namespace lockstep::detail {

/// Something that happens in a pass, on which sharding acts.
struct PassEvent {
  enum class Kind : std::uint8_t {
    enter,     ///< Forward, or backward, starts on a call of a module.
    leave,     ///< It is done with that call.
    gradient,  ///< A parameter's gradient needs memory.
    backward,  ///< Forward is over, and backward begins.
  };

  Kind kind = Kind::enter;
  std::size_t subject = 0;  ///< The number of the module or the parameter.
  std::size_t live = 0;     ///< The bytes of activations and working space at this moment.
  std::size_t most = 0;     ///< The most that they come to before the next event.
};

/// One micro-batch. The first event enters module 0, the model, and the last leaves it.
struct PassRecord {
  std::vector<std::string> modules;  ///< Their paths, in the order of `named_modules`.
  std::size_t parameters = 0;        ///< Numbered as in `Module::parameters`.
  std::vector<PassEvent> events;
};

/// Writes down the events of a pass, with what the ledger says between them.
class PassRecorder final : public Observer {
 public:
  explicit PassRecorder(std::vector<PassEvent>& events) : events_(events) {}

  void add(PassEvent::Kind kind, std::size_t subject) {
    const MemoryUsage usage = memory_usage();
    if (!events_.empty()) {
      events_.back().most = usage.peak;
    }
    events_.push_back({kind, subject, usage.live.total(), usage.live.total()});
    reset_peak_memory();
  }

  /// Forward enters or leaves a call. Backward will pass the same place the other way.
  void add_call(bool enters, std::size_t module) {
    add(enters ? PassEvent::Kind::enter : PassEvent::Kind::leave, module);
    if (graph().recording && !graph().replaying) {
      mirrored_.push_back(
          {enters ? PassEvent::Kind::leave : PassEvent::Kind::enter, module, graph().next_number});
    }
  }

  bool begin_backward(std::span<const std::size_t> /*numbers*/) override {
    add(PassEvent::Kind::backward, 0);
    return true;
  }
  void reach(std::size_t number) override { unwind(number + 1); }
  void end_backward() override { unwind(0); }

 private:
  struct Mirrored {
    PassEvent::Kind kind;
    std::size_t module;
    std::size_t number;  // That of the next node that forward made.
  };

  void unwind(std::size_t number) {
    for (; !mirrored_.empty() && mirrored_.back().number >= number; mirrored_.pop_back()) {
      add(mirrored_.back().kind, mirrored_.back().module);
    }
  }

  std::vector<PassEvent>& events_;
  std::vector<Mirrored> mirrored_;
};

class RecordingHook final : public CallHook {
 public:
  RecordingHook(PassRecorder& recorder, std::size_t module)
      : recorder_(recorder), module_(module) {}
  void enter() override { recorder_.add_call(true, module_); }
  void leave() noexcept override { recorder_.add_call(false, module_); }

 private:
  PassRecorder& recorder_;
  std::size_t module_;
};

/// Puts a module's buffer back as it was, whether forward writes to it or replaces it.
class SavedBuffer {
 public:
  explicit SavedBuffer(Tensor& buffer) : restore_(buffer, buffer), values_(buffer.copy()) {
    original_ = Access::bytes(buffer);
    saved_ = Access::bytes(values_);
  }
  SavedBuffer(const SavedBuffer&) = delete;
  SavedBuffer& operator=(const SavedBuffer&) = delete;
  ~SavedBuffer() { std::memcpy(original_, saved_, bytes_); }

 private:
  Override<Tensor> restore_;
  Tensor values_;
  std::size_t bytes_ = values_.numel() * size_of(values_.dtype());
  std::byte* original_ = nullptr;
  const std::byte* saved_ = nullptr;
};

/// Runs `loss`, and backward from it if it has a history. Leaves `model` as it was.
inline PassRecord record_pass(Module& model, const std::function<Tensor()>& loss) {
  const std::vector<Parameter> parameters = model.parameters();
  PassRecord record{.modules = {}, .parameters = parameters.size(), .events = {}};
  const auto recorder = std::make_shared<PassRecorder>(record.events);

  std::list<Override<std::function<Tensor()>>> places;
  std::list<Override<Tensor>> gradients;
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    const Parameter& parameter = parameters[index];
    if (!state_of(parameter).owner.expired()) {
      fail("footprint: parameter ", parameter.name(), " is already sharded. Take the footprint ",
           "before sharding the model, or of another copy, which takes no memory");
    }
    // Gradients are the plan's business, so they are formed in memory that is not counted.
    places.emplace_back(leaf_of(parameter).place, [&parameter, &recorder, index] {
      recorder->add(PassEvent::Kind::gradient, index);
      return Access::over(nullptr, 0, parameter.shape(), parameter.dtype());
    });
    gradients.emplace_back(Access::node(parameter)->pending, Tensor());
  }

  std::vector<std::shared_ptr<CallHook>> hooks;
  std::list<Override<std::weak_ptr<CallHook>>> hooked;
  std::list<SavedBuffer> buffers;
  for (const Named<Module*>& module : named_modules(model)) {
    hooks.push_back(std::make_shared<RecordingHook>(*recorder, hooks.size()));
    hooked.emplace_back(ModuleAccess::hook(*module.value), hooks.back());
    for (Named<Tensor>& buffer : ModuleAccess::own_buffers(*module.value)) {
      buffers.emplace_back(buffer.value);
    }
    record.modules.push_back(module.name);
  }

  const Override observers(graph().observers, {std::weak_ptr<Observer>(recorder)});
  const Override ledger(context().ledger, std::make_shared<Ledger>());
  const Override timeline(context().timeline, {});
  const Override random(context().random, context().random);
  const Override dry(context().dry_run, true);
  Tensor result;
  {
    const CallBracket whole(hooks.front());
    result = loss();
  }
  if (result.requires_grad()) {
    result.backward();
  }
  return record;
}

}  // namespace lockstep::detail
