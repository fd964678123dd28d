#pragma once

// Decides when each collective starts, as FSDP's forward and backward hooks do. The scheduler
// unshards each unit just before its layer runs, prefetches the next one meanwhile, reshards it
// after, and has each bucket reduced as soon as its gradients are complete.

#include <cstddef>
#include <cstdint>
#include <span>
#include <thread>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/dist/detail/call_log.hpp"
#include "lockstep/dist/detail/reducer.hpp"

namespace lockstep::detail {

class Scheduler final : public Observer {
 public:
  Scheduler(Units& units, Reducer& reducer, const Policy& policy, Channel& channel)
      : units_(units), reducer_(reducer), policy_(policy), channel_(channel) {}

  CallLog& log() { return log_; }

  // Forward: called before and after a unit's module runs.

  void enter(std::size_t unit);
  void leave(std::size_t unit);

  /// Unshards a unit whose weights are read outside its layer, as by a penalty in the loss. It
  /// stays unsharded until the next layer is entered or left. Outside a forward or backward pass
  /// this does nothing, since the other ranks might not join the all-gather.
  void fetch(std::size_t unit);

  /// For units of which a pass calls only some; see `CallHook::choose`.
  void agree_on_calls(std::span<std::int64_t> called);
  /// From now on such a unit is prefetched only when it has been chosen.
  void expect(std::size_t unit, bool chosen);

  // Backward: `load_calls`, `begin_round`, `reach` before each node, and `end_backward`.

  /// Takes from the log the calls that made the nodes with these sorted `numbers`. Returns whether
  /// a backward pass over those nodes goes through this model.
  bool load_calls(std::span<const std::size_t> numbers);

  void begin_round(Round round);

  /// A `backward` outside `accumulate` is a round in which each rank has a micro-batch of weight 1.
  LOCKSTEP_INLINE bool begin_backward(std::span<const std::size_t> numbers) override;
  void reach(std::size_t number) override { unwind_to(number + 1); }
  LOCKSTEP_INLINE void end_backward() override;

  /// Joins a round's reduce-scatters on a rank that has no backward pass through the model.
  void reduce_without_backward(Round round);

  /// A round in which every rank has a micro-batch of weight 1.
  Round round_of_all(bool last) const;

  /// On an idle rank: joins the collective that the busy ranks have announced.
  void run_command(const Command& command);

  /// Frees prefetched units that a pass never used, and any that an exception left unsharded.
  void clean_up();

  /// Forgets all passes, so that later backward passes ignore the model.
  void detach();

 private:
  enum class Turn : std::uint8_t { always, chosen, skipped };

  bool on_helper_thread() const { return std::this_thread::get_id() != rank_thread_; }

  bool trainable() const;
  void mark(std::size_t unit, bool begins_call);
  void prefetch(std::size_t unit);
  void drop_fetched();

  /// Called when backward has run every node from `number` up. Replays the log in reverse: unshards
  /// a unit where its forward call ended, and reshards it where that call began.
  void unwind_to(std::size_t number);

  std::size_t next_in_backward() const;
  void reduce_complete_buckets(std::size_t number);

  /// Fixes, for the whole run, the order in which units are prefetched and reduced. Units are
  /// sorted by when the first forward pass first called them, taking the latest if ranks differ.
  /// The order affects speed, never the result.
  void agree_on_order();

  Units& units_;
  Reducer& reducer_;
  const Policy& policy_;
  Channel& channel_;
  std::thread::id rank_thread_ = std::this_thread::get_id();

  CallLog log_;
  std::size_t depth_ = 0;                // How many calls of units forward is inside.
  std::vector<std::size_t> fetched_;     // The units that `fetch` has unsharded.
  std::vector<std::size_t> next_unit_;   // By unit: the one that forward is expected to need next.
  std::vector<Turn> turns_;              // By unit. Empty if every pass calls them all.
  LightVector<Mark> marks_;              // Those that this backward pass has yet to reach.
  std::vector<std::size_t> calls_left_;  // By unit: its calls that this pass has yet to finish.
  std::vector<std::size_t> running_;     // The units that backward is inside, outermost first.
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/detail/scheduler.ipp"
#endif
