#pragma once

// A backend on which a rank runs as if all the others were there. `Group` counts the bytes of each
// call as it always does, and this moves no floats. It delivers only what steers a rank: the shapes
// that pipeline stages tell each other, and the commands that idle ranks follow.

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/comm/transport.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/core/storage.hpp"

namespace lockstep::detail {

/// The messages that wait between pipeline stages, by group, sender and receiver.
using Messages = std::map<std::array<std::uint64_t, 3>, std::deque<std::vector<std::byte>>>;

/// What the first data-parallel rank offered to each max-reduction of control values, by label and
/// in order. That is how idle ranks learn what the busy ones are doing. Zeros are kept as nothing.
using Commands = std::map<std::string, std::deque<std::vector<std::int64_t>>>;

/// One rank's surroundings, which all its groups share.
struct DryWorld {
  std::size_t rank = 0;
  std::size_t size = 1;
  bool remote = false;
  Messages* messages = nullptr;
  bool follows = false;  ///< Whether it takes from `commands`. Otherwise it adds to them.
  Commands commands{};
  /// Lets the other stages run until a condition holds. Returns false if it never will.
  std::function<bool(const std::function<bool()>&)> wait_until{};
  std::unique_ptr<Scratch<std::byte>> staging{};  ///< Of the reduction that is under way.
};

class DryTransport final : public Transport {
 public:
  DryTransport(DryWorld& world, RankList members)
      : Transport(std::move(members), world.rank, world.size, {.timeout = forever}),
        world_(world) {}

  bool remote() const override { return world_.remote; }

  LOCKSTEP_INLINE std::unique_ptr<Transport> subgroup(RankList members) override;

  /// Peers are taken to bring the same note, except to a split, which only stages can make.
  LOCKSTEP_INLINE bool meet(const Call& call, Bytes note) override;
  Bytes note(std::size_t peer) const override { return notes_[peer % notes_.size()]; }

  void fold_notes(const Call& call, void* data) override { all_reduce(call, data); }

  LOCKSTEP_INLINE bool all_reduce(const Call& call, void* data) override;

  LOCKSTEP_INLINE bool all_gather(const Call& call, std::span<const Gathered> parts) override;

  /// Between processes, a window from each other sender is held while `visit` runs.
  LOCKSTEP_INLINE bool exchange(const Call& call, std::span<const ScatterInput> parts,
                                const Visit& visit) override;

  LOCKSTEP_INLINE void send(const Call& call, const void* data) override;
  LOCKSTEP_INLINE std::optional<std::string> receive(const Call& call, void* data) override;

  std::optional<std::string> unreceived() override { return std::nullopt; }
  void poison(const std::string& /*message*/) override {}

 private:
  bool arrived(std::size_t /*peer*/) const override { return true; }

  static bool steers(const Call& call);
  Messages::mapped_type& route(std::size_t from, std::size_t to) const;
  std::vector<std::byte> next_message(std::size_t from, const Call& call) const;

  /// A reduction on the helper thread may last until the rank's own thread next has to wait for it.
  void end_reduction_unless_overlapped();

  void share_command(const std::string& label, std::span<std::int64_t> values);

  DryWorld& world_;
  std::vector<std::vector<std::byte>> notes_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/plan/dry_transport.ipp"
#endif
