#pragma once

// When things happen. The scheduler follows the model's forward and backward passes. It unshards
// each unit just before its layer runs, prefetches the next one meanwhile, reshards it after, and
// has each bucket reduced as soon as its gradients are complete.

#include <cstddef>
#include <span>
#include <thread>
#include <vector>

#include "lockstep/core/light/vector.hpp"
#include "lockstep/dist/detail/call_log.hpp"
#include "lockstep/dist/detail/reducer.hpp"

namespace lockstep::detail {

class Scheduler final : public Observer {
 public:
  Scheduler(Units& units, Reducer& reducer, const Policy& policy, Channel& channel)
      : units_(units), reducer_(reducer), policy_(policy), channel_(channel) {}

  CallLog& log() { return log_; }

  // Forward.

  void enter(std::size_t unit);
  void leave(std::size_t unit);

  /// Unshards a unit whose weights are read outside its layer, as by a penalty in the loss, until
  /// the next call begins or ends. Only in a pass, which all ranks run, can the others be counted
  /// on to join the all-gather; elsewhere this does nothing.
  void fetch(std::size_t unit);

  // Backward: `load_calls`, `begin_round`, `reach` before each node, and `end_backward`.

  /// Takes from the log the calls that made the nodes with these sorted `numbers`. Returns whether
  /// a backward pass over those nodes concerns this model.
  bool load_calls(std::span<const std::size_t> numbers);

  void begin_round(Round round);

  /// A `backward` outside `accumulate` is a round in which each rank has a micro-batch of weight 1.
  bool begin_backward(std::span<const std::size_t> numbers) override;
  void reach(std::size_t number) override { unwind_to(number + 1); }
  void end_backward() override;

  /// This rank's part in a round in which it has no backward pass through the model.
  void reduce_without_backward(Round round);

  Round round_of_all(bool last) const;

  /// An idle rank's part in a pass that the busy ones are running.
  void obey(const Command& command);

  /// Frees prefetched units that a pass never used, and any that an exception left unsharded.
  void clean_up();

  /// Forgets all passes, so that no later backward concerns the model.
  void detach();

 private:
  bool on_helper_thread() const { return std::this_thread::get_id() != rank_thread_; }

  bool trainable() const;
  void mark(std::size_t unit, bool begins_call);
  void prefetch(std::size_t unit);
  void drop_fetched();

  /// Every node from `number` up has run. Backward enters a call where forward left it.
  void unwind_to(std::size_t number);

  std::size_t next_in_backward() const;
  void reduce_complete_buckets(std::size_t number);

  /// Fixes, for the whole run, the order in which units are prefetched and reduced. It is that of
  /// their first calls in the first pass, on whichever rank came to each latest. It decides only
  /// what waits for what, never the result.
  void agree_on_order();

  Units& units_;
  Reducer& reducer_;
  const Policy& policy_;
  Channel& channel_;
  std::thread::id rank_thread_ = std::this_thread::get_id();

  CallLog log_;
  std::size_t depth_ = 0;                // The calls that forward is inside.
  std::vector<std::size_t> fetched_;     // The units that `fetch` has unsharded.
  std::vector<std::size_t> following_;   // By unit: the one that forward is expected to need next.
  LightVector<Mark> marks_;              // Those that this backward pass has yet to reach.
  std::vector<std::size_t> calls_left_;  // By unit: its calls that this pass has yet to finish.
  std::vector<std::size_t> running_;     // The units that backward is inside, outermost first.
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/detail/scheduler.ipp"
#endif
