#pragma once

// Finds the moment of a pass at which a rank holds the most. The dry run knows the activations and
// the order of the calls. This adds what sharding does at each call: a unit's weights are unsharded
// while it runs, and its gradient is whole from its backward until its bucket is reduced.

#include <algorithm>
#include <cstddef>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lockstep/dist/detail/layout.hpp"
#include "lockstep/nn/footprint.hpp"

namespace lockstep::detail {

/// The events of `record` that concern `units`, each with the number of its unit as its subject.
inline std::vector<PassEvent> unit_events(const PassRecord& record, Module& model,
                                          const std::vector<UnitSpec>& units) {
  const std::vector<Named<Module*>> modules = named_modules(model);
  const std::vector<Parameter> parameters = model.parameters();
  if (parameters.size() != record.parameters ||
      !std::equal(modules.begin(), modules.end(), record.modules.begin(), record.modules.end(),
                  [](const auto& module, const auto& path) { return module.name == path; })) {
    fail("plan: the footprint is of a model with other layers than this one");
  }
  std::unordered_map<const void*, std::size_t> unit_of;
  for (std::size_t unit = 0; unit < units.size(); ++unit) {
    unit_of[units[unit].module] = unit;
    for (const Parameter& parameter : units[unit].parameters) {
      unit_of[&state_of(parameter)] = unit;
    }
  }
  std::vector<PassEvent> events;
  for (const PassEvent& event : record.events) {
    const auto found = event.kind == PassEvent::Kind::gradient
                           ? unit_of.find(&state_of(parameters[event.subject]))
                           : unit_of.find(modules[event.subject].value);
    if (found != unit_of.end()) {
      events.push_back({event.kind, found->second, event.live, event.most});
    } else {
      events.back().most = std::max(events.back().most, event.most);
    }
  }
  return events;
}

/// The same from a footprint's four figures, supposing that each unit is called once, in the order
/// it was added. The root's gradient is there throughout, as a tied embedding's is.
inline std::vector<PassEvent> unit_events(const Footprint& figures,
                                          const std::vector<UnitSpec>& units) {
  using Kind = PassEvent::Kind;
  std::vector<PassEvent> events{{Kind::enter, 0}};
  for (std::size_t unit = 1; unit < units.size(); ++unit) {
    events.insert(events.end(), {{Kind::enter, unit}, {Kind::leave, unit}});
  }
  events.insert(events.end(), {{Kind::leave, 0}, {Kind::backward, 0}, {Kind::enter, 0}});
  events.push_back({Kind::gradient, 0, 0, figures.head});
  std::size_t activations = figures.block;
  for (std::size_t unit = units.size() - 1; unit > 0; --unit) {
    const bool is_head = unit + 1 == units.size() && units.front().parameters.empty();
    events.insert(events.end(), {{Kind::enter, unit},
                                 {Kind::gradient, unit, 0, is_head ? figures.head : activations},
                                 {Kind::leave, unit}});
    activations -= units[unit].in_container ? std::min(activations, figures.freed) : 0;
  }
  events.push_back({Kind::leave, 0});
  return events;
}

/// What a unit takes only for a part of a pass.
struct UnitBytes {
  std::size_t unsharded = 0;  ///< Its weights, unless they are always usable.
  std::size_t unreduced = 0;  ///< One micro-batch's gradient.
  std::size_t offered = 0;    ///< That gradient in the type in which it is sent.
  std::size_t staging = 0;    ///< The buffers that its reduction needs.
};

struct ReplayOptions {
  std::size_t bucket_bytes = 0;
  bool overlaps = false;    ///< A bucket is reduced while backward goes on.
  bool prefetches = false;  ///< The next unit is gathered while this one runs.
  bool no_sync = false;     ///< The step has several rounds, and only the last reduces.
  bool is_first = true;  ///< Whether this is the rank's first pass of the step, or else its last.
};

class Replay {
 public:
  Replay(const std::vector<PassEvent>& events, const std::vector<UnitBytes>& units,
         const ReplayOptions& options)
      : events_(events), options_(options) {
    for (const UnitBytes& bytes : units) {
      units_.push_back({.bytes = bytes});
    }
    make_buckets();
    if (!options.is_first) {
      inherit_gradients();
    }
    for (std::size_t index = 0; index < events.size(); ++index) {
      play(index);
    }
    if (in_backward_) {
      reduce_complete(events.size());
    }
  }

  /// Besides what the rank holds between steps.
  const MemoryBytes& peak() const { return peak_; }
  /// How many times the pass unshards a unit.
  std::size_t gathers(std::size_t unit) const { return units_[unit].gathers; }
  bool has_backward() const { return in_backward_; }

 private:
  using Kind = PassEvent::Kind;

  struct UnitState {
    UnitBytes bytes;
    std::size_t last_event = 0;
    std::size_t users = 0;
    std::size_t gathers = 0;
    bool unsharded = false;
    bool unreduced = false;
  };

  /// Buckets are filled in the opposite order to that of the units' first calls.
  void make_buckets() {
    std::vector<std::size_t> first_call(units_.size(), 0);
    for (std::size_t index = events_.size(); index-- > 0;) {
      const std::size_t unit = events_[index].subject;
      units_[unit].last_event = std::max(units_[unit].last_event, index);
      first_call[unit] = events_[index].kind == Kind::enter ? index : first_call[unit];
    }
    for (std::size_t unit = 0; unit < units_.size(); ++unit) {
      if (units_[unit].bytes.unreduced != 0) {
        order_.push_back(unit);
      }
    }
    std::sort(order_.begin(), order_.end(), [&](std::size_t left, std::size_t right) {
      return std::pair(first_call[left], left) > std::pair(first_call[right], right);
    });
    std::vector<std::size_t> bytes;
    bytes.reserve(order_.size());
    for (const std::size_t unit : order_) {
      bytes.push_back(units_[unit].bytes.offered);
    }
    buckets_ = fill_buckets(bytes, options_.bucket_bytes);
  }

  /// The pass before leaves every gradient under `no_sync`, and with overlap its last bucket.
  void inherit_gradients() {
    if (options_.no_sync) {
      for (const std::size_t unit : order_) {
        start_gradient(unit);
      }
    } else if (options_.overlaps && !buckets_.empty()) {
      for (std::size_t place = buckets_.back().begin; place < order_.size(); ++place) {
        travelling_ += units_[order_[place]].bytes.unreduced;
        now_.buffers = std::max(now_.buffers, units_[order_[place]].bytes.staging);
      }
      now_.grads = travelling_;
    }
  }

  void play(std::size_t index) {
    const PassEvent& event = events_[index];
    UnitState& unit = units_[event.subject];
    now_.activations = event.live;
    if (event.kind == Kind::enter) {
      ++unit.users;
      unshard(unit);
      prefetch_after(index);
    } else if (event.kind == Kind::leave) {
      if (--unit.users == 0) {
        unit.unsharded = false;
        now_.params -= unit.bytes.unsharded;
      }
      if (in_backward_ && !(options_.no_sync && options_.is_first)) {
        reduce_complete(index);
      }
    } else if (event.kind == Kind::gradient) {
      start_gradient(event.subject);
    } else {
      in_backward_ = true;
      now_.grads -= std::exchange(travelling_, 0);
      now_.buffers = 0;
    }
    now_.activations = event.most;
    measure();
  }

  void unshard(UnitState& unit) {
    if (!unit.unsharded) {
      unit.unsharded = true;
      ++unit.gathers;
      now_.params += unit.bytes.unsharded;
    }
  }

  void prefetch_after(std::size_t index) {
    for (std::size_t next = index + 1;
         options_.prefetches && next < events_.size() && events_[next].kind != Kind::backward;
         ++next) {
      if (events_[next].kind == Kind::enter && units_[events_[next].subject].users == 0) {
        unshard(units_[events_[next].subject]);
        return;
      }
    }
  }

  void start_gradient(std::size_t unit) {
    now_.grads += units_[unit].unreduced ? 0 : units_[unit].bytes.unreduced;
    units_[unit].unreduced = true;
  }

  /// Reduces, in order, the buckets whose units have no event after `index`.
  void reduce_complete(std::size_t index) {
    for (; next_bucket_ < buckets_.size(); ++next_bucket_) {
      const Range bucket = buckets_[next_bucket_];
      std::size_t bytes = 0;
      std::size_t staging = 0;
      for (std::size_t place = bucket.begin; place < bucket.end; ++place) {
        const UnitState& unit = units_[order_[place]];
        if (unit.last_event > index) {
          return;
        }
        bytes += unit.bytes.unreduced;
        staging = std::max(staging, unit.bytes.staging);
      }
      for (std::size_t place = bucket.begin; place < bucket.end; ++place) {
        start_gradient(order_[place]);
      }
      measure();
      now_.grads -= travelling_;
      now_.buffers = staging;
      measure();
      travelling_ = options_.overlaps ? bytes : 0;
      now_.grads -= bytes - travelling_;
      now_.buffers = options_.overlaps ? staging : 0;
    }
  }

  void measure() { peak_ = now_.total() > peak_.total() ? now_ : peak_; }

  const std::vector<PassEvent>& events_;
  ReplayOptions options_;
  std::vector<UnitState> units_;
  std::vector<std::size_t> order_;  // The units that train, in the order of their reduction.
  std::vector<Range> buckets_;      // Of `order_`.
  std::size_t next_bucket_ = 0;
  std::size_t travelling_ = 0;  // The gradient bytes of the bucket that is being reduced.
  bool in_backward_ = false;
  MemoryBytes now_;
  MemoryBytes peak_;
};

}  // namespace lockstep::detail
