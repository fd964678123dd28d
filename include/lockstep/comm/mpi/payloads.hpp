#pragma once

// The contents of messages between processes. A letter announces each, and gives its tag. A sender
// has one tag for each group, so that groups can be received in any order, and each in its own.

#include <mpi.h>

#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <mutex>
#include <vector>

#include "lockstep/comm/mpi/polling.hpp"
#include "lockstep/comm/transport.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/core/storage.hpp"

namespace lockstep::detail {

class Payloads {
 public:
  explicit Payloads(MPI_Comm comm) : comm_(comm) {}

  std::uint16_t tag_of(std::uint64_t group) {
    // Letters and collectives have the tags below 2, and every MPI has tags up to 32,767.
    const std::size_t tag = tags_.try_emplace(group, 2 + tags_.size()).first->second;
    if (tag > 32767) {
      fail("a rank can send messages on at most 32,766 groups");
    }
    return static_cast<std::uint16_t>(tag);
  }

  /// A copy of `data`, which is made first because it can fail.
  void stage(const void* data, std::size_t bytes) {
    copy_elements(outgoing_.emplace_back(bytes).copy.data(), data, bytes, DType::uint8);
  }

  /// Sends what was last staged.
  void send(std::size_t peer, int tag) {
    Outgoing& outgoing = outgoing_.back();
    for_each_window({0, outgoing.copy.span().size()}, piece_bytes, [&](Range piece) {
      MPI_Isend(outgoing.copy.data() + piece.begin, static_cast<int>(piece.size()), MPI_BYTE,
                static_cast<int>(peer), tag, comm_, &outgoing.sends.emplace_back());
    });
  }

  std::vector<MPI_Request> receive(std::size_t peer, int tag, void* data, std::size_t bytes) const {
    std::vector<MPI_Request> requests;
    for_each_window({0, bytes}, piece_bytes, [&](Range piece) {
      MPI_Irecv(element_at(data, piece.begin, DType::uint8), static_cast<int>(piece.size()),
                MPI_BYTE, static_cast<int>(peer), tag, comm_, &requests.emplace_back());
    });
    return requests;
  }

  /// Frees the buffers of finished sends.
  void poll() {
    outgoing_.remove_if([](Outgoing& outgoing) { return all_complete(outgoing.sends); });
  }

  /// Once every peer has said farewell, what is left will never be received. MPI may read the
  /// buffer of a freed request at any time, and not every MPI can cancel a send, so the copies are
  /// kept for as long as the process lives.
  void abandon() {
    poll();
    for (Outgoing& outgoing : outgoing_) {
      for (MPI_Request& request : outgoing.sends) {
        if (request != MPI_REQUEST_NULL) {
          MPI_Request_free(&request);
        }
      }
    }
    static std::mutex mutex;
    static auto* const kept = new std::list<Outgoing>;  // MPI_Finalize may run after destructors.
    const std::lock_guard lock(mutex);
    kept->splice(kept->end(), outgoing_);
  }

 private:
  /// MPI libraries put this much on a network without asking the receiver first, so a message
  /// travels while both ranks compute.
  static constexpr std::size_t piece_bytes = std::size_t{32} << 10U;

  struct Outgoing {
    explicit Outgoing(std::size_t bytes) : copy(bytes) {}
    Scratch<std::byte> copy;
    std::vector<MPI_Request> sends;
  };

  MPI_Comm comm_;
  std::map<std::uint64_t, std::size_t> tags_;  // By group.
  std::list<Outgoing> outgoing_;
};

}  // namespace lockstep::detail
