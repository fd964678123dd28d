#pragma once

// Meetings between MPI ranks, and how they end in failure. A message in flight cannot be recalled,
// so a rank that has seen a meeting complete does its share of that collective whatever happens.
// Only then does it tell the others of a failure.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/comm/mpi/job.hpp"
#include "lockstep/comm/transport.hpp"
#include "lockstep/core/context.hpp"
#include "lockstep/core/cores.hpp"

namespace lockstep::detail {

/// The half of the MPI transport that works by letters: meetings, and messages between two ranks.
class MpiMeetings : public Transport {
 public:
  MpiMeetings(MpiJob& job, RankList members, const CommOptions& settings)
      : Transport(std::move(members), job.mailbox().rank(), job.mailbox().size(), settings),
        job_(job),
        notes_(size()) {}

  bool remote() const final { return true; }

  bool meet(const Call& call, Bytes note) final {
    const Turn turn(job_);
    return arrive(call, note);
  }

  Bytes note(std::size_t peer) const final { return notes_[peer]; }

  void send(const Call& call, const void* data) final {
    const Turn turn(job_);
    const std::string description = describe_deed(job_rank(), call);
    Payloads& payloads = mailbox().payloads();
    const std::uint16_t tag = payloads.tag_of(id());
    payloads.stage(data, call.count * size_of(call.dtype));
    mailbox().write({&call.peer, 1}, Kind::message, id(), call.fingerprint,
                    std::as_bytes(std::span{description}), tag);
    payloads.send(call.peer, tag);
    mailbox().poll();
  }

  std::optional<std::string> receive(const Call& call, void* data) final {
    const Turn turn(job_);
    std::deque<Mailbox::Letter>& inbox = mailbox().letters(call.peer, Kind::message, id());
    const auto came = [&] {
      job_.throw_if_failed();
      return !inbox.empty();
    };
    job_.await(message_wait(call, came), timeout(), came, [&] {
      return describe_timeout(call, job_rank(), timeout(), options().timeout_name, {call.peer});
    });
    const Mailbox::Letter letter = std::move(inbox.front());
    inbox.pop_front();
    if (letter.number != call.fingerprint) {
      return std::string(note_text(letter.note));
    }
    const std::size_t bytes = call.count * size_of(call.dtype);
    for (MPI_Request& piece : mailbox().payloads().receive(call.peer, letter.tag, data, bytes)) {
      finish_transfer(call, call.peer, [&] { return all_complete({&piece, 1}); });
    }
    return {};
  }

  std::optional<std::string> unreceived() final {
    for (std::size_t sender = 0; sender < mailbox().size(); ++sender) {
      for (const auto& [kind_and_group, letters] : mailbox().peer(sender).letters) {
        if (kind_and_group.first == Kind::message && !letters.empty()) {
          return std::string(note_text(letters.front().note));
        }
      }
    }
    return {};
  }

  void poison(const std::string& message) final { job_.poison(message); }
  void set_main_thread_idle(bool idle) final { job_.set_main_thread_idle(idle); }

  /// The first meeting. It opens the connections, which may take up to `seconds`, and finds out
  /// this rank's share of the machine's cores.
  void introduce(double seconds) {
    struct Seat {
      std::array<char, 256> host = {};
      Cores cores = allowed_cores();
    };
    Seat mine;
    host_name().copy(mine.host.data(), mine.host.size());
    const double usual = timeout();
    set_timeout(seconds);
    meet({.label = "launch_mpi"}, std::as_bytes(std::span{&mine, 1}));
    set_timeout(usual);
    std::size_t on_host = 0;
    std::size_t neighbours = 0;  // Ranks that may run on one of this rank's cores, itself included.
    Seat theirs = mine;
    for (const std::vector<std::byte>& note : notes_) {
      std::memcpy(static_cast<void*>(&theirs), note.data(), sizeof theirs);
      on_host += theirs.host == mine.host ? 1 : 0;
      neighbours += theirs.host == mine.host && (theirs.cores & mine.cores).any() ? 1 : 0;
    }
    const std::size_t share = std::min(mine.cores.count() / neighbours, core_quota() / on_host);
    job_.set_core_each(share > 0);
    context().cores = std::max<std::size_t>(share, 1);
  }

 protected:
  using Turn = MpiJob::Turn;

  bool arrive(const Call& call, Bytes note) {
    mailbox().write(members(), Kind::meeting, id(), call.fingerprint, note);
    const auto complete = [&] {
      bool all_here = mailbox().all_sent();
      for (std::size_t peer = 0; peer < size(); ++peer) {
        if (left_before(peer, 1)) {
          job_.throw_if_failed();
        }
        all_here = all_here && arrived(peer);
      }
      return all_here;
    };
    job_.await(meeting_wait(call), timeout_of(call), complete, [&] { return too_late(call); });
    bool agreed = true;
    for (std::size_t peer = 0; peer < size(); ++peer) {
      ++mailbox().peer(members()[peer]).meetings;
      Mailbox::Letter& letter = letters(peer).front();
      agreed = agreed && letter.number == call.fingerprint;
      notes_[peer] = std::move(letter.note);
      letters(peer).pop_front();
    }
    return agreed;
  }

  /// Whether `peer` came to the last meeting but timed out just before it was complete.
  bool withdrew(std::size_t peer) const { return left_before(peer, 0); }

  /// Polls until `over()`. MPI holds the caller's buffer meanwhile, so if `job_peer` falls silent
  /// nothing can be thrown, and the job must end.
  template <class Over>
  void finish_transfer(const Call& call, std::size_t job_peer, const Over& over) {
    const double seconds = std::max(timeout(), 2.0);  // Lets a peer's farewell arrive first.
    if (!poll_until(over, seconds, [&] { return job_.stay_awake(); })) {
      end_mpi_job(concat(name_call(call), " timed out after ", seconds,
                         " s: ", describe_deed(job_rank(), call), ", but rank ", job_peer,
                         " fell silent in the middle of it. Ending the job."));
    }
  }

  MpiJob& job() const { return job_; }
  Mailbox& mailbox() const { return job_.mailbox(); }

 private:
  using Kind = Mailbox::Kind;

  std::deque<Mailbox::Letter>& letters(std::size_t peer) const {
    return mailbox().letters(members()[peer], Kind::meeting, id());
  }

  /// Whether `peer` has said that it takes no part in the last meeting (0) or the next (1).
  bool left_before(std::size_t peer, std::uint64_t meetings_ahead) const {
    const Mailbox::Peer& known = mailbox().peer(members()[peer]);
    return known.farewell && known.farewell->meetings < known.meetings + meetings_ahead;
  }

  bool arrived(std::size_t peer) const final { return !letters(peer).empty(); }

  std::string too_late(const Call& call) const {
    const RankList ranks = missing();
    return ranks.empty()
               ? concat(name_call(call), " timed out after ", timeout(), " s: rank ", job_rank(),
                        " could not send to the others.")
               : describe_timeout(call, job_rank(), timeout(), options().timeout_name, ranks);
  }

  MpiJob& job_;
  std::vector<std::vector<std::byte>> notes_;
};

}  // namespace lockstep::detail
