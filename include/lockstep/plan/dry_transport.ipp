#pragma once

#include <algorithm>

#include "lockstep/core/inline.hpp"
#include "lockstep/plan/dry_transport.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::unique_ptr<Transport> DryTransport::subgroup(RankList members) {
  return std::make_unique<DryTransport>(world_, std::move(members));
}

LOCKSTEP_INLINE bool DryTransport::meet(const Call& call, Bytes note) {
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

LOCKSTEP_INLINE bool DryTransport::all_reduce(const Call& call, void* data) {
  if (call.kind == Collective::all_reduce_control && call.op == Op::max) {
    share_command(std::string(call.label), {static_cast<std::int64_t*>(data), call.count});
  }
  return true;
}

LOCKSTEP_INLINE bool DryTransport::all_gather(const Call& /*call*/,
                                              std::span<const Gathered> /*parts*/) {
  end_reduction_unless_overlapped();
  return true;
}

LOCKSTEP_INLINE bool DryTransport::exchange(const Call& call, std::span<const ScatterInput> parts,
                                            const Visit& visit) {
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

LOCKSTEP_INLINE void DryTransport::send(const Call& call, const void* data) {
  const std::size_t bytes = call.count * size_of(call.dtype);
  const Scratch<std::byte> copy(bytes);  // A real one lasts until it is received.
  if (steers(call)) {
    const auto* first = static_cast<const std::byte*>(data);
    route(job_rank(), call.peer).emplace_back(first, first + bytes);
  }
}

LOCKSTEP_INLINE std::optional<std::string> DryTransport::receive(const Call& call, void* data) {
  if (steers(call)) {
    const std::vector<std::byte> message = next_message(call.peer, call);
    if (message.size() != call.count * size_of(call.dtype)) {
      return concat("rank ", call.peer, " sent ", message.size(), " bytes");
    }
    copy_elements(data, message.data(), call.count, call.dtype);
  }
  return std::nullopt;
}

LOCKSTEP_INLINE bool DryTransport::steers(const Call& call) {
  return call.dtype == DType::uint8 || call.dtype == DType::int32 || call.dtype == DType::int64;
}

LOCKSTEP_INLINE Messages::mapped_type& DryTransport::route(std::size_t from, std::size_t to) const {
  return (*world_.messages)[{id(), from, to}];
}

LOCKSTEP_INLINE std::vector<std::byte> DryTransport::next_message(std::size_t from,
                                                                  const Call& call) const {
  Messages::mapped_type& waiting = route(from, job_rank());
  if (waiting.empty() && !world_.wait_until([&] { return !waiting.empty(); })) {
    fail("plan: ", describe_deed(job_rank(), call), ", but rank ", from, " sent nothing");
  }
  std::vector<std::byte> message = std::move(waiting.front());
  waiting.pop_front();
  return message;
}

LOCKSTEP_INLINE void DryTransport::end_reduction_unless_overlapped() {
  if (context().lane != Lane::network) {
    world_.staging = nullptr;
  }
}

LOCKSTEP_INLINE void DryTransport::share_command(const std::string& label,
                                                 std::span<std::int64_t> values) {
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

}  // namespace lockstep::detail
