#pragma once

// Collectives between threads. Nothing is sent: at the meeting each rank lends the others the
// address of its buffer, they work on it where it is, and it waits until they have all let go.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "lockstep/comm/fold.hpp"
#include "lockstep/comm/threads/world.hpp"
#include "lockstep/comm/transport.hpp"
#include "lockstep/core/light/vector.hpp"

namespace lockstep::detail {

class ThreadTransport final : public Transport {
 public:
  ThreadTransport(ThreadWorld& world, RankList members, std::size_t job_rank,
                  const CommOptions& settings)
      : Transport(std::move(members), job_rank, world.size(), settings),
        world_(world),
        board_(world.board_of(*this)),
        copies_(size()),
        results_(size()) {}

  bool remote() const override { return false; }

  bool meet(const Call& call, Bytes note) override { return arrive(call, note, Stage::done); }

  Bytes note(std::size_t peer) const override {
    return {slot(peer).note.data(), slot(peer).note_size};
  }

  /// In a large group, the first rank to get here does it for all.
  void fold_notes(const Call& call, void* data) override {
    if (!large()) {
      Transport::fold_notes(call, data);
      return;
    }
    ThreadWorld::Findings& shared = findings();
    if (const std::lock_guard lock(shared.folding); shared.folded != meeting_) {
      Transport::fold_notes(call, shared.result.data());
      shared.folded = meeting_;
    }
    copy_elements(data, shared.result.data(), call.count, call.dtype);
  }

  bool all_gather(const Call& call, std::span<const Gathered> parts) override {
    return borrow(call, parts.data(), [&] {
      for (std::size_t index = 0; index < parts.size(); ++index) {
        for (std::size_t step = 0; step < size(); ++step) {
          const std::size_t peer =
              (rank() + step) % size();  // So that no rank is read by all at once.
          const Range chunk = parts[index].bounds[peer];
          if (!chunk.empty()) {
            copy_elements(element_at(parts[index].whole, chunk.begin, call.dtype),
                          lent_by<const Gathered>(peer)[index].mine, chunk.size(), call.dtype);
          }
        }
      }
    });
  }

  bool exchange(const Call& call, std::span<const ScatterInput> parts,
                const Visit& visit) override {
    return borrow(call, parts.data(), [&] {
      for (std::size_t index = 0; index < parts.size(); ++index) {
        const Range chunk = parts[index].bounds[rank()];
        if (chunk.empty()) {
          continue;
        }
        for (std::size_t peer = 0; peer < call.senders; ++peer) {
          copies_[peer] =
              element_at(lent_by<const ScatterInput>(peer)[index].whole, chunk.begin, call.dtype);
        }
        visit(index, chunk, {copies_.begin(), call.senders});
      }
    });
  }

  /// Each rank reduces its chunk and stores it in every buffer while it is still in registers. That
  /// is a reduce-scatter and an all-gather in one pass over memory.
  bool all_reduce(const Call& call, void* data) override {
    return borrow(call, data, [&] {
      for (std::size_t peer = 0; peer < size(); ++peer) {
        copies_[peer] = results_[peer] = lent_by<void>(peer);
      }
      call.fold(copies_, results_, chunk_at(call.count, size(), rank()), call.op);
    });
  }

  std::unique_ptr<Transport> subgroup(RankList members) override {
    return std::make_unique<ThreadTransport>(world_, std::move(members), job_rank(), options());
  }

  void send(const Call& call, const void* data) override {
    world_.failure().throw_if_happened();
    auto contents = std::make_unique<Scratch<std::byte>>(call.count * size_of(call.dtype));
    copy_elements(contents->data(), data, call.count, call.dtype);
    world_.inboxes().post(call.peer, {{job_rank(), id()},
                                      call.fingerprint,
                                      describe_deed(job_rank(), call),
                                      std::move(contents)});
    world_.ring(world_.inbox_bell(call.peer));
  }

  std::optional<std::string> receive(const Call& call, void* data) override {
    const Inboxes::Route route{call.peer, id()};
    const auto came = [&] { return world_.inboxes().has(job_rank(), route); };
    const Wait wait = message_wait(call, came);
    if (!world_.arrive_and_wait(
            world_.inbox_bell(job_rank()), [&] { return came() || world_.failure().happened(); },
            timeout(), yielder_, &wait)) {
      poison(describe_timeout(call, job_rank(), timeout(), options().timeout_name, {call.peer}));
    }
    world_.failure().throw_if_happened();
    const Inboxes::Message message = world_.inboxes().take(job_rank(), route);
    if (message.fingerprint != call.fingerprint) {
      return message.description;
    }
    copy_elements(data, message.contents->data(), call.count, call.dtype);
    return {};
  }

  std::optional<std::string> unreceived() override {
    return world_.inboxes().describe_oldest(job_rank());
  }

  void poison(const std::string& message) override { world_.poison(job_rank(), message); }

 private:
  /// How far a rank is in a meeting. Only while `borrowing` may it touch another's buffer.
  enum class Stage : std::uint8_t { borrowing, done, gave_up };

  /// The first `present` ranks have come to the meeting.
  struct Roll {
    std::size_t present = 0;
    bool agreed = true;  ///< Whether those all make the same call.
  };

  /// A few ranks do better to read each other's slots than to contend for shared findings.
  bool large() const { return size() > 8; }

  std::uint64_t state(Stage stage) const { return 4 * meeting_ + static_cast<unsigned>(stage); }
  ThreadWorld::Slot& slot(std::size_t peer) const { return board_.slots[2 * peer + meeting_ % 2]; }
  ThreadWorld::Findings& findings() const { return board_.findings[meeting_ % 2]; }
  bool arrived(std::size_t peer) const override {
    return slot(peer).state >= state(Stage::borrowing);
  }

  template <class T>
  T* lent_by(std::size_t peer) const {
    T* address = nullptr;
    std::memcpy(static_cast<void*>(&address), slot(peer).note.data(), sizeof(void*));
    return address;
  }

  bool arrive(const Call& call, Bytes note, Stage stage) {
    world_.failure().throw_if_happened();
    ++meeting_;
    ThreadWorld::Slot& mine = slot(rank());
    copy_elements(mine.note.data(), note.data(), note.size(), DType::uint8);
    mine.note_size = note.size();
    mine.fingerprint = call.fingerprint;
    mine.state = state(stage);

    Roll roll;
    const auto all_present = [&] { return call_roll(roll); };
    const Wait wait = meeting_wait(call);
    if (!world_.arrive_and_wait(
            board_.bell, [&] { return all_present() || world_.failure().happened(); },
            timeout_of(call), yielder_, &wait)) {
      if (const RankList ranks = missing(); !ranks.empty()) {
        poison(describe_timeout(call, job_rank(), timeout(), options().timeout_name, ranks));
      }
    }
    // A rank that gives up records a failure first, then waits for those that are borrowing. One
    // that starts borrowing later sees the failure here, and so never touches a buffer.
    if (!all_present() || (stage == Stage::borrowing && world_.failure().happened())) {
      let_go(Stage::gave_up);
      world_.failure().throw_if_happened();
    }
    return roll.agreed;
  }

  /// Extends `roll` up to the first rank that is missing, and returns whether none is. A large
  /// group takes it up where another rank left off, so that each slot is read about once in all.
  /// A shorter roll may overwrite a longer one, which costs time but is still true.
  bool call_roll(Roll& roll) const {
    // In one word: the meeting, then 15 bits for `present`, then one for `agreed`.
    const std::uint64_t this_meeting = meeting_ << 16U;
    if (large()) {
      const std::uint64_t shared = findings().roll;
      if (shared >= this_meeting && (shared - this_meeting) / 2 > roll.present) {
        roll = {(shared - this_meeting) / 2, shared % 2 == 1};
      }
    }
    const std::size_t known = roll.present;
    for (; roll.present < size() && arrived(roll.present); ++roll.present) {
      roll.agreed = roll.agreed && slot(roll.present).fingerprint == slot(0).fingerprint;
    }
    if (large() && roll.present > known) {
      findings().roll = this_meeting + 2 * roll.present + (roll.agreed ? 1 : 0);
    }
    return roll.present == size();
  }

  /// Waits until no rank is borrowing, and returns whether all did their share. Neither a failure
  /// nor the timeout may cut this short, since the caller is free to destroy its buffer afterwards.
  bool let_go(Stage stage) {
    slot(rank()).state = state(stage);
    std::size_t peer = 0;
    bool complete = true;
    const auto all_let_go = [&] {
      for (; peer < size(); ++peer) {
        const std::uint64_t seen = slot(peer).state;
        if (seen == state(Stage::borrowing)) {
          return false;
        }
        complete = complete && seen == state(Stage::done);
      }
      return true;
    };
    world_.arrive_and_wait(board_.bell, all_let_go, forever, yielder_);
    return complete;
  }

  template <class Work>
  bool borrow(const Call& call, const void* address, const Work& work) {
    const bool agreed = arrive(call, std::as_bytes(std::span{&address, 1}), Stage::borrowing);
    if (agreed) {
      work();
    }
    if (!let_go(Stage::done)) {
      world_.failure().throw_if_happened();
    }
    return agreed;
  }

  ThreadWorld& world_;
  ThreadWorld::Board& board_;
  std::uint64_t meeting_ = 0;
  Yielder yielder_;
  LightVector<const void*> copies_;
  LightVector<void*> results_;
};

}  // namespace lockstep::detail
