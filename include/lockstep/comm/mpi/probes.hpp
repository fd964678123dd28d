#pragma once

// Finds a cycle of waits between processes, by the edge chasing of Chandy, Misra and Haas. A rank
// that waits sends a probe to the rank that it waits for, which passes it on if it is waiting too.
// A probe that comes home has gone round a cycle.

#include <cstddef>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "lockstep/comm/deadlock.hpp"
#include "lockstep/comm/mpi/mailbox.hpp"

namespace lockstep::detail {

class Prober {
 public:
  Prober(Mailbox& mailbox, const Wait& wait) : mailbox_(mailbox), wait_(wait) {}

  /// Call it after each poll that leaves the rank waiting. Returns the chain of a deadlock.
  std::optional<std::string> advance() {
    if (wait_.suspicious && timer_.due()) {
      pass_on({.origin = wait_.rank}, "");
    }
    for (auto& probes = mailbox_.probes(); !probes.empty(); probes.pop_front()) {
      const Mailbox::Letter& probe = probes.front();
      // If a letter has crossed the probe, its sender may have what it was waiting for.
      if (probe.number != mailbox_.peer(probe.sender).written || !wait_.awaited()) {
        continue;
      }
      Header header;
      std::memcpy(static_cast<void*>(&header), probe.note.data(), sizeof header);
      std::string chain(note_text(probe.note).substr(sizeof header));
      if (header.origin == wait_.rank) {
        return chain;
      }
      pass_on(header, chain + "; ");
    }
    return {};
  }

 private:
  struct Header {
    std::size_t origin = 0;
    std::size_t links = 0;  // A probe that strays into a cycle of other ranks must not stay in it.
  };

  void pass_on(Header header, std::string_view chain) {
    const std::optional<std::size_t> peer = wait_.awaited();
    if (peer && ++header.links <= mailbox_.size()) {
      const std::string note =
          concat(note_text(std::as_bytes(std::span{&header, 1})), chain, wait_.describe(*peer));
      mailbox_.write({&*peer, 1}, Mailbox::Kind::probe, 0, mailbox_.peer(*peer).heard,
                     std::as_bytes(std::span{note}));
    }
  }

  Mailbox& mailbox_;
  const Wait& wait_;
  CycleTimer timer_;
};

}  // namespace lockstep::detail
