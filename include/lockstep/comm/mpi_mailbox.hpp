#pragma once

// The letters by which MPI ranks keep in step. A rank writes to each peer once per meeting, and
// then once more to say farewell, with the reason if it failed. MPI keeps letters in order, so a
// farewell that comes in place of a meeting's letter says that the meeting will never be complete.

#include <mpi.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/comm/agreement.hpp"
#include "lockstep/comm/mpi_polling.hpp"
#include "lockstep/comm/transport.hpp"

namespace lockstep::detail {

class Mailbox {
 public:
  struct Letter {
    std::uint64_t fingerprint = 0;
    std::vector<std::byte> note;
  };

  struct Farewell {
    std::uint64_t meetings = 0;  ///< The sender does its share of this many, and of no more.
    std::string failure;         ///< Empty if all went well.
  };

  static constexpr int letter_tag = 0;

  explicit Mailbox(MPI_Comm comm) : comm_(comm) {
    int rank = 0;
    int size = 0;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    rank_ = static_cast<std::size_t>(rank);
    peers_.resize(static_cast<std::size_t>(size));
    receives_.resize(peers_.size(), MPI_REQUEST_NULL);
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
  std::deque<Letter>& letters(std::size_t peer) { return peers_[peer].letters; }
  const std::optional<Farewell>& farewell(std::size_t peer) const { return peers_[peer].farewell; }

  void send_letter(std::uint64_t fingerprint, Bytes note) { send(false, fingerprint, note); }

  /// Only the first counts.
  void send_farewell(std::uint64_t meetings, std::string_view failure) {
    if (!farewell(rank_)) {
      send(true, meetings, std::as_bytes(std::span{failure.substr(0, note_limit)}));
    }
  }

  /// Files what has arrived, and forgets what has been sent.
  void poll() {
    for (int count = 1; count > 0;) {
      MPI_Testsome(static_cast<int>(size()), receives_.data(), &count, arrivals_.data(),
                   MPI_STATUSES_IGNORE);
      for (int index = 0; index < count; ++index) {
        const auto peer = static_cast<std::size_t>(arrivals_[static_cast<std::size_t>(index)]);
        file(peer, peers_[peer].incoming);
        if (!farewell(peer)) {
          listen(peer);
        }
      }
    }
    outgoing_.remove_if([](Outgoing& outgoing) { return all_complete(outgoing.sends); });
  }

  bool all_sent() const { return outgoing_.empty(); }

  /// The ranks that have not said farewell.
  std::vector<std::size_t> remaining() const {
    std::vector<std::size_t> ranks;
    for (std::size_t peer = 0; peer < size(); ++peer) {
      if (!farewell(peer)) {
        ranks.push_back(peer);
      }
    }
    return ranks;
  }

  bool closed() const { return all_sent() && remaining().empty(); }

 private:
  struct Envelope {
    std::uint64_t number = 0;  // A letter's fingerprint, or a farewell's count of meetings.
    std::uint32_t is_farewell = 0;
    std::uint32_t length = 0;
    std::array<std::byte, note_limit> contents = {};
  };

  struct Peer {
    Envelope incoming;
    std::deque<Letter> letters;
    std::optional<Farewell> farewell;
  };

  struct Outgoing {
    Envelope envelope;
    std::vector<MPI_Request> sends;
  };

  void listen(std::size_t peer) {
    MPI_Irecv(&peers_[peer].incoming, sizeof(Envelope), MPI_BYTE, static_cast<int>(peer),
              letter_tag, comm_, &receives_[peer]);
  }

  void send(bool is_farewell, std::uint64_t number, Bytes contents) {
    Outgoing& outgoing = outgoing_.emplace_back();
    outgoing.sends.resize(size(), MPI_REQUEST_NULL);
    Envelope& envelope = outgoing.envelope;
    envelope.number = number;
    envelope.is_farewell = is_farewell ? 1 : 0;
    envelope.length = static_cast<std::uint32_t>(contents.size());
    copy_elements(envelope.contents.data(), contents.data(), contents.size(), DType::uint8);
    file(rank_, envelope);
    const auto bytes = static_cast<int>(offsetof(Envelope, contents) + contents.size());
    for (std::size_t peer = 0; peer < size(); ++peer) {
      if (peer != rank_) {
        MPI_Isend(&envelope, bytes, MPI_BYTE, static_cast<int>(peer), letter_tag, comm_,
                  &outgoing.sends[peer]);
      }
    }
  }

  void file(std::size_t peer, const Envelope& envelope) {
    const Bytes contents = Bytes(envelope.contents).first(envelope.length);
    if (envelope.is_farewell != 0) {
      peers_[peer].farewell = Farewell{envelope.number, std::string(note_text(contents))};
    } else {
      letters(peer).push_back({envelope.number, {contents.begin(), contents.end()}});
    }
  }

  MPI_Comm comm_;
  std::size_t rank_ = 0;
  std::vector<Peer> peers_;
  std::vector<MPI_Request> receives_;
  std::vector<int> arrivals_;
  std::list<Outgoing> outgoing_;
};

}  // namespace lockstep::detail
