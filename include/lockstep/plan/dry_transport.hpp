#pragma once

// A backend on which a rank runs as if all the others were there. `Group` counts the bytes of each
// call as it always does, and this moves no floats. It delivers only what steers a rank: the shapes
// that pipeline stages tell each other, and the commands that idle ranks follow.

#include <algorithm>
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
      : Transport(std::move(members), world.rank, world.size, forever), world_(world) {}

  bool remote() const override { return world_.remote; }

  std::unique_ptr<Transport> subgroup(RankList members) override {
    return std::make_unique<DryTransport>(world_, std::move(members));
  }

  /// Peers are taken to bring the same note, except to a split, which only stages can make.
  bool meet(const Call& call, Bytes note) override {
    end_reduction_unless_overlapped();
    notes_.resize(call.kind == Collective::split ? size() : 1);
    if (notes_.size() == 1) {
      notes_.front().assign(note.begin(), note.end());
      return true;
    }
    for (const std::size_t peer : members()) {
      route(job_rank(), peer).emplace_back(note.begin(), note.end());
    }
    for (std::size_t peer = 0; peer < size(); ++peer) {
      notes_[peer] = next_message(members()[peer], call);
    }
    return true;
  }
  Bytes note(std::size_t peer) const override { return notes_[peer % notes_.size()]; }

  void fold_notes(const Call& call, void* data) override { all_reduce(call, data); }

  bool all_reduce(const Call& call, void* data) override {
    if (call.kind == Collective::all_reduce_control && call.op == Op::max) {
      share_command(std::string(call.label), {static_cast<std::int64_t*>(data), call.count});
    }
    return true;
  }

  bool all_gather(const Call& /*call*/, std::span<const Gathered> /*parts*/) override {
    end_reduction_unless_overlapped();
    return true;
  }

  /// Between processes, a window from each other sender is held while `visit` runs.
  bool exchange(const Call& call, std::span<const ScatterInput> parts,
                const Visit& visit) override {
    world_.staging = nullptr;
    if (remote()) {
      const std::size_t others = call.senders - (rank() < call.senders ? 1 : 0);
      const std::size_t chunk = ceil_div(call.count, size()) * size_of(call.dtype);
      world_.staging =
          std::make_unique<Scratch<std::byte>>(others * std::min(chunk, call.window_bytes));
    }
    for (std::size_t part = 0; part < parts.size(); ++part) {
      if (const Range mine = parts[part].bounds[rank()]; !mine.empty()) {
        const void* junk = context().ledger->stand_in(mine.size() * size_of(call.dtype));
        visit(part, mine, std::vector(call.senders, junk));
      }
    }
    end_reduction_unless_overlapped();
    return true;
  }

  void send(const Call& call, const void* data) override {
    const std::size_t bytes = call.count * size_of(call.dtype);
    const Scratch<std::byte> copy(bytes);  // A real one lasts until it is received.
    if (steers(call)) {
      const auto* first = static_cast<const std::byte*>(data);
      route(job_rank(), call.peer).emplace_back(first, first + bytes);
    }
  }

  std::optional<std::string> receive(const Call& call, void* data) override {
    if (steers(call)) {
      const std::vector<std::byte> message = next_message(call.peer, call);
      if (message.size() != call.count * size_of(call.dtype)) {
        return concat("rank ", call.peer, " sent ", message.size(), " bytes");
      }
      copy_elements(data, message.data(), call.count, call.dtype);
    }
    return std::nullopt;
  }

  std::optional<std::string> unreceived() override { return std::nullopt; }
  void poison(const std::string& /*message*/) override {}

 private:
  bool arrived(std::size_t /*peer*/) const override { return true; }

  static bool steers(const Call& call) {
    return call.dtype == DType::uint8 || call.dtype == DType::int32 || call.dtype == DType::int64;
  }

  Messages::mapped_type& route(std::size_t from, std::size_t to) const {
    return (*world_.messages)[{id(), from, to}];
  }

  std::vector<std::byte> next_message(std::size_t from, const Call& call) const {
    Messages::mapped_type& waiting = route(from, job_rank());
    if (waiting.empty() && !world_.wait_until([&] { return !waiting.empty(); })) {
      fail("plan: ", describe_deed(job_rank(), call), ", but rank ", from, " sent nothing");
    }
    std::vector<std::byte> message = std::move(waiting.front());
    waiting.pop_front();
    return message;
  }

  /// A reduction on the helper thread may last until the rank's own thread next has to wait for it.
  void end_reduction_unless_overlapped() {
    if (context().lane != Lane::network) {
      world_.staging = nullptr;
    }
  }

  void share_command(const std::string& label, std::span<std::int64_t> values) {
    auto& commands = world_.commands[label];
    if (!world_.follows) {
      const bool zeros = std::ranges::all_of(values, [](std::int64_t word) { return word == 0; });
      commands.emplace_back(values.begin(), zeros ? values.begin() : values.end());
      return;
    }
    if (commands.empty() || commands.front().size() > values.size()) {
      fail("plan: rank ", job_rank(), " waits for ", label, ", but the first rank sent none. ",
           "The loss must call the same layers for every micro-batch");
    }
    for (std::size_t index = 0; index < commands.front().size(); ++index) {
      values[index] = std::max(values[index], commands.front()[index]);
    }
    commands.pop_front();
  }

  DryWorld& world_;
  std::vector<std::vector<std::byte>> notes_;
};

}  // namespace lockstep::detail
