#pragma once

// Collectives between processes. Each chunk goes straight to the rank that needs it. That is the
// same number of bytes as a ring sends, but the owner of a chunk sees every rank's copy and can
// fold them in rank order, which neither a ring nor MPI's own reductions would do.

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "lockstep/comm/mpi/meetings.hpp"
#include "lockstep/comm/mpi/rounds.hpp"
#include "lockstep/core/storage.hpp"

namespace lockstep::detail {

/// Far below the 2^31 elements that MPI can count, so that a transfer shows steady progress.
inline constexpr std::size_t mpi_message_bytes = std::size_t{1} << 20U;

class MpiTransport final : public MpiMeetings {
 public:
  MpiTransport(MpiJob& job, RankList members, const CommOptions& settings,
               std::size_t message_bytes)
      : MpiMeetings(job, std::move(members), settings),
        message_bytes_(message_bytes),
        copies_(size()) {}

  std::unique_ptr<Transport> subgroup(RankList members) override {
    return std::make_unique<MpiTransport>(job(), std::move(members), options(), message_bytes_);
  }

  bool all_gather(const Call& call, std::span<const Gathered> parts) override {
    const Turn turn(job());
    const std::vector<Parcels> rounds =
        plan(call, parts, call.window_bytes != 0 ? call.window_bytes / depth : message_bytes_);
    if (!arrive(call, {})) {
      return false;
    }
    gather(call, parts, rounds);
    return true;
  }

  bool exchange(const Call& call, std::span<const ScatterInput> parts,
                const Visit& visit) override {
    const Turn turn(job());
    const std::vector<Parcels> rounds = plan(call, parts, call.window_bytes / depth);
    const Scratch<std::byte> staging(staging_bytes(call, rounds));
    if (!arrive(call, {})) {
      return false;
    }
    scatter(call, parts, rounds, staging.data(), visit);
    return true;
  }

  bool all_reduce(const Call& call, void* data) override {
    const Turn turn(job());
    const std::vector<Range> bounds = chunk_bounds(call.count, size());
    const std::array inputs{ScatterInput{data, bounds}};
    const std::vector<Parcels> rounds =
        plan<ScatterInput>(call, inputs, default_window_bytes / depth);
    const Scratch<std::byte> staging(staging_bytes(call, rounds));
    if (!arrive(call, {})) {
      return false;
    }
    scatter(call, inputs, rounds, staging.data(),
            [&](std::size_t, Range window, std::span<const void* const> copies) {
              const std::array result{element_at(data, window.begin, call.dtype)};
              call.fold(copies, result, {0, window.size()}, call.op);
            });
    const void* mine = element_at(data, bounds[rank()].begin, call.dtype);
    gather(call, std::array{Gathered{mine, data, bounds}}, rounds);
    return true;
  }

 private:
  /// Rounds in flight. While one is used the next ones travel, and their handshakes are hidden.
  static constexpr std::size_t depth = 4;
  static constexpr int data_tag = Mailbox::letter_tag + 1;

  struct Transfer {
    MPI_Request request = MPI_REQUEST_NULL;
    std::size_t peer = 0;
    bool receiving = false;
  };
  using Transfers = std::vector<Transfer>;

  template <class Part>
  std::vector<Parcels> plan(const Call& call, std::span<const Part> parts,
                            std::size_t bytes) const {
    const std::size_t limit = std::min(bytes, message_bytes_) / size_of(call.dtype);
    return plan_rounds(parts, std::max<std::size_t>(limit, 1));
  }

  /// The staging buffer has one region, or shelf, for each round in flight and each sender but this
  /// rank.
  std::size_t remote_senders(const Call& call) const {
    return call.senders - (rank() < call.senders ? 1 : 0);
  }

  std::size_t staging_bytes(const Call& call, const std::vector<Parcels>& rounds) const {
    return std::min(depth, rounds.size()) * remote_senders(call) * largest_round(rounds) *
           size_of(call.dtype);
  }

  void gather(const Call& call, std::span<const Gathered> parts,
              const std::vector<Parcels>& rounds) {
    const auto post = [&](std::size_t round, Transfers& transfers) {
      for (const Parcel& parcel : rounds[round]) {
        const Gathered& part = parts[parcel.part];
        const Range mine = parcel.in(part.bounds[rank()]);
        const void* source =
            element_at(part.mine, mine.begin - part.bounds[rank()].begin, call.dtype);
        for (std::size_t step = 1; step < size(); ++step) {
          const std::size_t peer = (rank() + step) % size();
          const Range theirs = parcel.in(part.bounds[peer]);
          start_receive(element_at(part.whole, theirs.begin, call.dtype), theirs, call, peer,
                        transfers);
          start_send(source, mine, call, peer, transfers);
        }
        copy_elements(element_at(part.whole, mine.begin, call.dtype), source, mine.size(),
                      call.dtype);
      }
    };
    pipeline(call, rounds.size(), post, [](std::size_t) {});
  }

  void scatter(const Call& call, std::span<const ScatterInput> parts,
               const std::vector<Parcels>& rounds, void* staging, const Visit& visit) {
    const std::size_t shelf_size = largest_round(rounds);
    const auto staged = [&](std::size_t round, std::size_t sender, const Parcel& parcel) {
      const std::size_t shelf =
          round % depth * remote_senders(call) + sender - (sender > rank() ? 1 : 0);
      return element_at(staging, shelf * shelf_size + parcel.place, call.dtype);
    };
    const auto post = [&](std::size_t round, Transfers& transfers) {
      for (const Parcel& parcel : rounds[round]) {
        const ScatterInput& part = parts[parcel.part];
        for (std::size_t step = 1; step < size(); ++step) {
          const std::size_t peer = (rank() + step) % size();
          if (peer < call.senders) {
            start_receive(staged(round, peer, parcel), parcel.in(part.bounds[rank()]), call, peer,
                          transfers);
          }
          if (rank() < call.senders) {
            const Range theirs = parcel.in(part.bounds[peer]);
            start_send(element_at(part.whole, theirs.begin, call.dtype), theirs, call, peer,
                       transfers);
          }
        }
      }
    };
    const auto use = [&](std::size_t round) {
      for (const Parcel& parcel : rounds[round]) {
        const ScatterInput& part = parts[parcel.part];
        const Range window = parcel.in(part.bounds[rank()]);
        if (window.empty()) {
          continue;
        }
        for (std::size_t sender = 0; sender < call.senders; ++sender) {
          copies_[sender] = sender == rank() ? element_at(part.whole, window.begin, call.dtype)
                                             : staged(round, sender, parcel);
        }
        visit(parcel.part, window, std::span{copies_}.first(call.senders));
      }
    };
    pipeline(call, rounds.size(), post, use);
  }

  void start_send(const void* data, Range elements, const Call& call, std::size_t peer,
                  Transfers& transfers) {
    if (!elements.empty() && !withdrew(peer)) {
      transfers.push_back({.peer = peer});
      MPI_Isend(data, static_cast<int>(elements.size() * size_of(call.dtype)), MPI_BYTE,
                static_cast<int>(members()[peer]), data_tag, mailbox().comm(),
                &transfers.back().request);
    }
  }

  void start_receive(void* data, Range elements, const Call& call, std::size_t peer,
                     Transfers& transfers) {
    if (!elements.empty() && !withdrew(peer)) {
      transfers.push_back({.peer = peer, .receiving = true});
      MPI_Irecv(data, static_cast<int>(elements.size() * size_of(call.dtype)), MPI_BYTE,
                static_cast<int>(members()[peer]), data_tag, mailbox().comm(),
                &transfers.back().request);
    }
  }

  /// If a rank withdraws, the rest still finish their transfers with each other before they throw.
  /// Until then MPI holds the callers' buffers, so nothing in between may throw.
  template <class Post, class Use>
  void pipeline(const Call& call, std::size_t rounds, const Post& post, const Use& use) {
    [&]() noexcept {
      std::array<Transfers, depth> in_flight;
      for (std::size_t round = 0, posted = 0; round < rounds; ++round) {
        for (; posted < std::min(round + depth, rounds); ++posted) {
          post(posted, in_flight[posted % depth]);
        }
        complete(call, in_flight[round % depth]);
        if (!any_withdrew()) {
          use(round);
        }
      }
    }();
    if (any_withdrew()) {
      job().throw_if_failed();
    }
  }

  bool any_withdrew() const {
    for (std::size_t peer = 0; peer < size(); ++peer) {
      if (withdrew(peer)) {
        return true;
      }
    }
    return false;
  }

  void complete(const Call& call, Transfers& transfers) {
    for (Transfer& transfer : transfers) {
      const auto over = [&] {
        if (all_complete({&transfer.request, 1})) {
          return true;
        }
        mailbox().poll();
        return withdrew(transfer.peer);
      };
      finish_transfer(call, members()[transfer.peer], over);
      if (transfer.request == MPI_REQUEST_NULL) {
        continue;
      }
      // The peer withdrew, so it will never post the other end.
      if (transfer.receiving) {
        MPI_Cancel(&transfer.request);
      }
      MPI_Request_free(&transfer.request);
    }
    transfers.clear();
  }

  std::size_t message_bytes_;
  std::vector<const void*> copies_;
};

}  // namespace lockstep::detail
