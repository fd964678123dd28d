#pragma once

// The contents of messages between processes. A letter announces each, and its serial number gives
// the tag, so that messages of different groups can be received in any order.

#include <mpi.h>

#include <cstddef>
#include <cstdint>
#include <list>
#include <vector>

#include "lockstep/comm/mpi/polling.hpp"
#include "lockstep/comm/transport.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/core/storage.hpp"

namespace lockstep::detail {

class Payloads {
 public:
  explicit Payloads(MPI_Comm comm) : comm_(comm) {}

  /// A copy of `data`, which is made first because it can fail.
  void stage(const void* data, std::size_t bytes) {
    copy_elements(outgoing_.emplace_back(bytes).copy.data(), data, bytes, DType::uint8);
  }

  /// Sends what was last staged.
  void send(std::size_t peer, std::uint64_t serial) {
    Outgoing& outgoing = outgoing_.back();
    for_each_window({0, outgoing.copy.span().size()}, piece_bytes, [&](Range piece) {
      MPI_Isend(outgoing.copy.data() + piece.begin, static_cast<int>(piece.size()), MPI_BYTE,
                static_cast<int>(peer), tag(serial), comm_, &outgoing.sends.emplace_back());
    });
  }

  std::vector<MPI_Request> receive(std::size_t peer, std::uint64_t serial, void* data,
                                   std::size_t bytes) const {
    std::vector<MPI_Request> requests;
    for_each_window({0, bytes}, piece_bytes, [&](Range piece) {
      MPI_Irecv(element_at(data, piece.begin, DType::uint8), static_cast<int>(piece.size()),
                MPI_BYTE, static_cast<int>(peer), tag(serial), comm_, &requests.emplace_back());
    });
    return requests;
  }

  /// Frees the copies that have left.
  void poll() {
    outgoing_.remove_if([](Outgoing& outgoing) { return all_complete(outgoing.sends); });
  }

  /// Once every peer has said farewell, what is left will never be received.
  void abandon() {
    for (Outgoing& outgoing : outgoing_) {
      for (MPI_Request& request : outgoing.sends) {
        if (request != MPI_REQUEST_NULL) {
          MPI_Request_free(&request);
        }
      }
    }
    outgoing_.clear();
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

  /// Letters and collectives have the tags below, and every MPI has tags up to 32,767.
  static int tag(std::uint64_t serial) { return 2 + static_cast<int>(serial % 32766); }

  MPI_Comm comm_;
  std::list<Outgoing> outgoing_;
};

}  // namespace lockstep::detail
