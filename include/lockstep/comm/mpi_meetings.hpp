#pragma once

// Meetings between MPI ranks, and how they end in failure. A message in flight cannot be recalled,
// so a rank that has seen a meeting complete does its share of that collective whatever happens.
// Only then does it tell the others of a failure.

#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/comm/mpi_mailbox.hpp"
#include "lockstep/comm/mpi_polling.hpp"
#include "lockstep/comm/transport.hpp"
#include "lockstep/comm/waiting.hpp"
#include "lockstep/core/context.hpp"

namespace lockstep::detail {

/// The half of the MPI transport that moves no buffers.
class MpiMeetings : public Transport {
 public:
  MpiMeetings(Mailbox& mailbox, double timeout)
      : mailbox_(mailbox), timeout_(timeout), notes_(mailbox.size()) {}

  std::size_t rank() const final { return mailbox_.rank(); }
  std::size_t size() const final { return mailbox_.size(); }
  bool remote() const final { return true; }

  bool meet(const Call& call, Bytes note) final {
    const Turn turn(*this);
    return arrive(call, note);
  }

  Bytes note(std::size_t peer) const final { return notes_[peer]; }

  void poison(const std::string& message) final {
    failure_.record(message);
    const std::lock_guard lock(mutex_);
    if (!in_call_) {
      say_farewell();
    }
  }

  void hurry(bool idle) final { rank_is_idle_ = idle; }

  void say_farewell() { mailbox_.send_farewell(meetings_, failure_.message()); }
  bool timed_out() const { return timed_out_; }

  /// The first meeting. It opens the connections, which may take up to `seconds`, and finds out
  /// this rank's share of the machine's cores.
  void introduce(double seconds) {
    struct Seat {
      std::array<char, 256> host = {};
      Cores cores = allowed_cores();
    };
    Seat mine;
    gethostname(mine.host.data(), mine.host.size() - 1);
    const Override patience(timeout_, seconds);
    meet({.label = "launch_mpi"}, std::as_bytes(std::span{&mine, 1}));
    std::size_t on_host = 0;
    std::size_t neighbours = 0;  // Ranks that may run on one of this rank's cores, itself included.
    Seat theirs = mine;
    for (const std::vector<std::byte>& note : notes_) {
      std::memcpy(static_cast<void*>(&theirs), note.data(), sizeof theirs);
      on_host += theirs.host == mine.host ? 1 : 0;
      neighbours += theirs.host == mine.host && (theirs.cores & mine.cores).any() ? 1 : 0;
    }
    const std::size_t share = std::min(mine.cores.count() / neighbours, core_quota() / on_host);
    core_each_ = share > 0;
    context().cores = std::max<std::size_t>(share, 1);
  }

 protected:
  /// One thread's turn to call MPI. A failure from any thread meanwhile is passed on at its end.
  class Turn {
   public:
    explicit Turn(MpiMeetings& owner) : owner_(owner) {
      const std::lock_guard lock(owner_.mutex_);
      owner_.failure_.throw_if_happened();
      owner_.in_call_ = true;
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() {
      const std::lock_guard lock(owner_.mutex_);
      owner_.in_call_ = false;
      if (owner_.failure_.happened()) {
        owner_.say_farewell();
      }
    }

   private:
    MpiMeetings& owner_;
  };

  bool arrive(const Call& call, Bytes note) {
    mailbox_.send_letter(call.fingerprint, note);
    const auto settled = [&] {
      mailbox_.poll();
      bool complete = mailbox_.all_sent();
      for (std::size_t peer = 0; peer < size(); ++peer) {
        throw_if_absent(peer, meetings_ + 1);
        complete = complete && !mailbox_.letters(peer).empty();
      }
      return complete;
    };
    if (!settled()) {
      const Timed timed(Activity::waiting, "wait for ranks");
      // NOLINTNEXTLINE(bugprone-narrowing-conversions): it takes infinity for one.
      const double seconds = call.kind == Collective::finish ? forever : timeout_;
      if (!poll_until(settled, seconds, [&] { return core_each_ && stay_awake(); })) {
        time_out(call);
      }
    }
    ++meetings_;
    bool agreed = true;
    for (std::size_t peer = 0; peer < size(); ++peer) {
      Mailbox::Letter& letter = mailbox_.letters(peer).front();
      agreed = agreed && letter.fingerprint == call.fingerprint;
      notes_[peer] = std::move(letter.note);
      mailbox_.letters(peer).pop_front();
    }
    return agreed;
  }

  /// Whether `peer` came to the last meeting but timed out just before it was complete.
  bool withdrew(std::size_t peer) const { return absent(peer, meetings_); }

  void throw_if_any_withdrew() {
    for (std::size_t peer = 0; peer < size(); ++peer) {
      throw_if_absent(peer, meetings_);
    }
  }

  /// A helper thread shares its core with its rank, and leaves it alone unless the rank is idle.
  bool stay_awake() { return (context().lane == Lane::main || rank_is_idle_) && yielder_.yield(); }

  Mailbox& mailbox() const { return mailbox_; }
  double timeout() const { return timeout_; }

 private:
  static constexpr double forever = std::numeric_limits<double>::infinity();

  bool absent(std::size_t peer, std::uint64_t meeting) const {
    const auto& farewell = mailbox_.farewell(peer);
    return farewell && farewell->meetings < meeting;
  }

  void throw_if_absent(std::size_t peer, std::uint64_t meeting) {
    if (const auto& farewell = mailbox_.farewell(peer); farewell && absent(peer, meeting)) {
      failure_.record(farewell->failure);
      failure_.throw_if_happened();
    }
  }

  [[noreturn]] void time_out(const Call& call) {
    std::vector<std::size_t> missing;
    for (std::size_t peer = 0; peer < size(); ++peer) {
      if (mailbox_.letters(peer).empty()) {
        missing.push_back(peer);
      }
    }
    timed_out_ = true;
    failure_.record(missing.empty()
                        ? concat("collective ", call.number, " timed out after ", timeout_,
                                 " s: rank ", rank(), " could not send to the others.")
                        : describe_timeout(call, rank(), timeout_, missing));
    throw Error(failure_.message());
  }

  Mailbox& mailbox_;
  double timeout_;
  std::vector<std::vector<std::byte>> notes_;
  std::uint64_t meetings_ = 0;  // Those that this rank has seen complete.
  bool core_each_ = false;
  bool timed_out_ = false;
  std::atomic<bool> rank_is_idle_ = false;
  Yielder yielder_;
  Failure failure_;
  std::mutex mutex_;
  bool in_call_ = false;
};

}  // namespace lockstep::detail
