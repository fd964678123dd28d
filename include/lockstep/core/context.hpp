#pragma once

// Ranks may share a process, so what would be global elsewhere belongs to the rank's thread.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "lockstep/core/ledger.hpp"
#include "lockstep/core/light/function.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/core/timeline.hpp"
#include "lockstep/core/where.hpp"

namespace lockstep {
namespace detail {

/// The counters that key random draws. They run alike on every rank.
struct RandomState {
  std::uint64_t seed = 0;
  std::uint64_t parameters = 0;  ///< Parameters made since the seed was set.
  std::uint64_t step = 0;        ///< Calls of `accumulate`.
  std::uint64_t site = 0;        ///< Dropout masks drawn; restarts with each micro-batch.
  /// Set while `site` lacks the masks that later pipeline stages are drawing. It waits for those
  /// stages, and returns the full count.
  LightFunction<std::uint64_t()> pending_site{};

  /// `site`, brought up to date. Every draw must read it this way.
  std::uint64_t& current_site() {
    if (pending_site) {
      site = std::exchange(pending_site, nullptr)();
    }
    return site;
  }
};

class TaskRunner;

struct Context {
  std::shared_ptr<Ledger> ledger = std::make_shared<Ledger>();
  std::shared_ptr<Timeline> timeline;  ///< Null unless time is being recorded.
  Lane lane = Lane::main;
  Timeline::Clock::duration nested_time{};
  RandomState random;
  Range samples;                ///< The running micro-batch's samples; empty outside `accumulate`.
  std::size_t micro_batch = 0;  ///< Outside `accumulate`, the one micro-batch that this rank has.
  std::optional<std::size_t> slice;  ///< The one that `TensorParallel::sum` is computing.
  std::optional<Where> caller;  ///< The line of the user's program that the library is running.
  std::size_t threads = 0;      ///< What `set_num_threads` asked for, or 0.
  std::size_t cores = 0;        ///< This rank's share of the machine, or 0 if not yet known.
  bool in_task = false;         ///< Inside the body of a `parallel_for`.
  bool dry_run = false;         ///< Memory is counted, but nothing is computed.
  TaskRunner* task_runner = nullptr;  ///< If set, it runs tasks in place of the pool.
};

inline Context& context() {
  thread_local Context mine;
  return mine;
}

inline bool dry_run() {
  return context().dry_run;
}

/// Gives a variable another value until the end of the scope.
template <class T>
class Override {
 public:
  Override(T& variable, T value)
      : variable_(variable), saved_(std::exchange(variable, std::move(value))) {}
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;
  ~Override() { variable_ = std::move(saved_); }

 private:
  T& variable_;
  T saved_;
};

/// Makes `where` the place that errors from collectives name, unless an outer call has.
class Caller : Override<std::optional<Where>> {
 public:
  explicit Caller(Where where) : Override(context().caller, context().caller.value_or(where)) {}
};

/// Records its own lifetime on the rank's timeline, if there is one. `name` must outlive it.
class Timed {
 public:
  Timed(Activity activity, std::string_view name)
      : timeline_(context().timeline.get()), activity_(activity), name_(name) {
    if (timeline_ != nullptr) {
      nested_before_ = std::exchange(context().nested_time, {});
      start_ = Timeline::Clock::now();
    }
  }
  Timed(const Timed&) = delete;
  Timed& operator=(const Timed&) = delete;
  ~Timed() {
    if (timeline_ != nullptr) {
      const auto length = Timeline::Clock::now() - start_;
      const auto nested = std::exchange(context().nested_time, nested_before_ + length);
      timeline_->add({std::string(name_), activity_, context().lane, start_, length},
                     length - nested);
    }
  }

 private:
  Timeline* timeline_;
  Activity activity_;
  std::string_view name_;
  Timeline::Clock::time_point start_;
  Timeline::Clock::duration nested_before_{};
};

}  // namespace detail

/// Seeds this rank's initial weights and dropout. The default seed is 0.
inline void manual_seed(std::uint64_t seed) {
  detail::context().random = {.seed = seed};
}

/// What this rank holds now, and the most it has held.
inline MemoryUsage memory_usage() {
  return detail::context().ledger->usage();
}

/// Starts this rank's peaks again from what it holds now.
inline void reset_peak_memory() {
  detail::context().ledger->reset_peak();
}

}  // namespace lockstep
