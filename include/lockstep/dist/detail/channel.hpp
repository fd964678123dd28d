#pragma once

// How a sharded model talks to the other ranks.
//
// A rank with no micro-batch in a round runs no model, yet the others need its shards, and it
// needs their gradients. So in such a round the busy ranks send a command before each collective,
// and the idle ranks do as it says.

#include <cstddef>
#include <cstdint>
#include <utility>

#include "lockstep/core/light/function.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/dist/detail/mesh_groups.hpp"

namespace lockstep::detail {

/// One backward pass on each rank that has a micro-batch, and the reduce-scatter of them all.
struct Round {
  std::size_t senders = 0;  ///< Only ranks below this number have a gradient to add.
  bool last = false;        ///< Whether it is known to be the last of its step.
  double total_weight = 0;  ///< Of all the step's micro-batches. The mean divides by it.
};

/// What the busy ranks are about to do.
struct Command {
  enum class Kind : std::uint8_t {
    unshard,
    choose,
    assemble,
    begin_round,
    reduce_bucket,
    serve,
    done
  };

  Kind kind = Kind::unshard;
  std::size_t subject = 0;  ///< The unit to `unshard`, the parameter to `assemble`, or a count.
  Range range{};            ///< For `assemble`.
  Round round{};            ///< For `begin_round`.
  std::size_t model = 0;    ///< The number of the sharded model that is to do it.
};

/// Does what the command `serve` says, which is to run experts for other ranks.
class CommandServer {
 public:
  virtual ~CommandServer() = default;
  virtual void run_command(const Command& command) = 0;
};

/// The line of the user's program that called the library, for error messages.
Where caller();

class Channel {
 public:
  Channel(const MeshGroups& groups, std::size_t model, bool overlaps)
      : groups_(groups), group_(*groups.data), model_(model), overlaps_(overlaps) {}

  const MeshGroups& groups() const { return groups_; }
  /// The data-parallel ranks, whose gradients are added.
  Group& group() const { return group_; }
  /// The ranks that one copy of the weights is sharded over: all of `group()`, or in hybrid
  /// sharding a subset.
  Group& shards() const { return *groups_.shards; }
  /// The number of its model, among those that have been sharded on the group.
  std::size_t model() const { return model_; }
  bool overlaps() const { return overlaps_; }

  /// Runs `task` on the helper thread when overlapping, and otherwise here and now.
  Request start(LightFunction<void(Group&, Where)> task);

  /// Starts a task that has no result. `finish_posted` throws its error, if it has one.
  void post(LightFunction<void(Group&, Where)> task) { posted_.push_back(start(std::move(task))); }

  void finish_posted();

  /// Waits for the posted tasks without throwing.
  void abandon_posted() { posted_.clear(); }

  /// Whether this rank is busy while others are idle, and so must send commands.
  bool& leading() { return leading_; }

  void send(Command command);

  Command receive() { return exchange(group_, {}, caller()); }

 private:
  /// A max all-reduce: idle ranks contribute zeros, and all busy ranks the same command.
  static Command exchange(Group& group, const Command& mine, Where where);

  MeshGroups groups_;
  Group& group_;
  std::size_t model_;
  bool overlaps_;
  bool leading_ = false;
  LightVector<Request> posted_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/detail/channel.ipp"
#endif
