#pragma once

// The control messages, called letters, that synchronise MPI ranks. A rank writes to each member of
// a group once per meeting, to a peer for each message, and at last to all to say farewell, with
// the reason if it failed. MPI keeps letters in order, so a farewell that comes in place of another
// letter says that the letter will never come.

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/agreement.hpp"
#include "lockstep/comm/mpi/payloads.hpp"
#include "lockstep/comm/mpi/polling.hpp"
#include "lockstep/comm/transport.hpp"

namespace lockstep::detail {

/// One for each rank of a job, and shared by its groups. Ranks are those of the job.
class Mailbox {
 public:
  enum class Kind : std::uint8_t { meeting, message, probe, farewell };

  struct Letter {
    std::size_t sender = 0;
    std::uint16_t tag = 0;     ///< Under which a message's contents follow.
    std::uint64_t number = 0;  ///< A call's fingerprint, or the `heard` of a probe's sender.
    std::vector<std::byte> note;
  };

  struct Farewell {
    std::uint64_t meetings = 0;  ///< The sender does its share of this many with us, and no more.
    std::string failure;         ///< Empty if all went well.
  };

  struct Peer {
    std::uint64_t written = 0;   ///< Letters for meetings and messages that were sent to it.
    std::uint64_t heard = 0;     ///< Those that have come from it.
    std::uint64_t meetings = 0;  ///< Meetings with it that this rank has seen complete.
    std::map<std::pair<Kind, std::uint64_t>, std::deque<Letter>> letters;  ///< By kind and group.
    std::optional<Farewell> farewell;
  };

  static constexpr int letter_tag = 0;

  explicit Mailbox(MPI_Comm comm) : comm_(comm), payloads_(comm) {
    int rank = 0;
    int size = 0;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    rank_ = static_cast<std::size_t>(rank);
    peers_.resize(static_cast<std::size_t>(size));
    receives_.resize(peers_.size(), MPI_REQUEST_NULL);
    incoming_.resize(peers_.size());
    arrivals_.resize(peers_.size());
    for (std::size_t peer = 0; peer < peers_.size(); ++peer) {
      if (peer != rank_) {
        listen(peer);
      }
    }
  }
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;

  /// MPI holds addresses inside a mailbox, so it may only be destroyed once `closed()`. After a
  /// failure the communicator is kept, since its successor could receive what was left unread.
  ~Mailbox() {
    payloads_.abandon();
    bool failed = false;
    for (const Peer& peer : peers_) {
      failed = failed || !peer.farewell || !peer.farewell->failure.empty();
    }
    if (!failed) {
      MPI_Comm_free(&comm_);
    }
  }

  MPI_Comm comm() const { return comm_; }
  std::size_t rank() const { return rank_; }
  std::size_t size() const { return peers_.size(); }

  /// A rank's own letters and farewell are filed like any other's.
  Peer& peer(std::size_t rank) { return peers_[rank]; }
  std::deque<Letter>& letters(std::size_t rank, Kind kind, std::uint64_t group) {
    return peers_[rank].letters[{kind, group}];
  }
  std::deque<Letter>& probes() { return probes_; }
  Payloads& payloads() { return payloads_; }

  /// The first failure of which a farewell has told, or nothing.
  const std::string& failure() const { return failure_; }

  /// A `note` past the limit is truncated.
  void write(std::span<const std::size_t> ranks, Kind kind, std::uint64_t group,
             std::uint64_t number, Bytes note, std::uint16_t tag = 0) {
    Outgoing& outgoing = outgoing_.emplace_back();
    Envelope& envelope = outgoing.envelope;
    envelope.group = group;
    envelope.number = number;
    envelope.kind = kind;
    envelope.tag = tag;
    envelope.length = static_cast<std::uint32_t>(std::min(note.size(), note_limit));
    copy_elements(envelope.contents.data(), note.data(), envelope.length, DType::uint8);
    const auto bytes = static_cast<int>(offsetof(Envelope, contents) + envelope.length);
    for (const std::size_t rank : ranks) {
      peers_[rank].written += kind == Kind::meeting || kind == Kind::message ? 1 : 0;
      if (rank == rank_) {
        file(rank, envelope);
      } else {
        MPI_Isend(&envelope, bytes, MPI_BYTE, static_cast<int>(rank), letter_tag, comm_,
                  &outgoing.sends.emplace_back());
      }
    }
  }

  /// Calls after the first do nothing.
  void send_farewell(std::string_view failure) {
    if (peers_[rank_].farewell) {
      return;
    }
    for (std::size_t rank = 0; rank < size(); ++rank) {
      write({&rank, 1}, Kind::farewell, 0, peers_[rank].meetings,
            std::as_bytes(std::span{failure}));
    }
  }

  /// Queues the letters that have arrived, and frees the buffers of finished sends.
  void poll() {
    for (int count = 1; count > 0;) {
      MPI_Testsome(static_cast<int>(size()), receives_.data(), &count, arrivals_.data(),
                   MPI_STATUSES_IGNORE);
      for (int index = 0; index < count; ++index) {
        const auto peer = static_cast<std::size_t>(arrivals_[static_cast<std::size_t>(index)]);
        file(peer, incoming_[peer]);
        if (!peers_[peer].farewell) {
          listen(peer);
        }
      }
    }
    outgoing_.remove_if([](Outgoing& outgoing) { return all_complete(outgoing.sends); });
    payloads_.poll();
  }

  bool all_sent() const { return outgoing_.empty(); }

  /// The ranks that have not said farewell.
  std::vector<std::size_t> remaining() const {
    std::vector<std::size_t> ranks;
    for (std::size_t peer = 0; peer < size(); ++peer) {
      if (!peers_[peer].farewell) {
        ranks.push_back(peer);
      }
    }
    return ranks;
  }

  bool closed() const { return all_sent() && remaining().empty(); }

 private:
  struct Envelope {
    std::uint64_t group = 0;
    std::uint64_t number = 0;
    Kind kind = Kind::meeting;
    std::uint16_t tag = 0;
    std::uint32_t length = 0;
    std::array<std::byte, note_limit> contents = {};
  };

  struct Outgoing {
    Envelope envelope;
    std::vector<MPI_Request> sends;
  };

  void listen(std::size_t rank) {
    MPI_Irecv(&incoming_[rank], sizeof(Envelope), MPI_BYTE, static_cast<int>(rank), letter_tag,
              comm_, &receives_[rank]);
  }

  void file(std::size_t rank, const Envelope& envelope) {
    const Bytes note = Bytes(envelope.contents).first(envelope.length);
    if (envelope.kind == Kind::farewell) {
      peers_[rank].farewell = Farewell{envelope.number, std::string(note_text(note))};
      if (failure_.empty()) {
        failure_ = note_text(note);
      }
    } else if (envelope.kind == Kind::probe) {
      probes_.push_back({rank, 0, envelope.number, {note.begin(), note.end()}});
    } else {
      ++peers_[rank].heard;
      letters(rank, envelope.kind, envelope.group)
          .push_back({rank, envelope.tag, envelope.number, {note.begin(), note.end()}});
    }
  }

  MPI_Comm comm_;
  Payloads payloads_;
  std::size_t rank_ = 0;
  std::vector<Peer> peers_;
  std::vector<Envelope> incoming_;
  std::vector<MPI_Request> receives_;
  std::vector<int> arrivals_;
  std::list<Outgoing> outgoing_;
  std::deque<Letter> probes_;
  std::string failure_;
};

}  // namespace lockstep::detail
