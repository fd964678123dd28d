#pragma once

#include <algorithm>
#include <array>

#include "lockstep/comm/control_group.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void ControlGroup::barrier(std::string_view label, Where where) {
  Call call{.kind = Collective::barrier, .label = label, .where = where};
  perform(call, [&] { return transport_.meet(call, {}); });
}

LOCKSTEP_INLINE void ControlGroup::meet_at_end() {
  Call call{.kind = Collective::finish};
  perform(call, [&] { return transport_.meet(call, {}); });
}

LOCKSTEP_INLINE void ControlGroup::all_reduce_control(std::span<std::int64_t> values, Op op,
                                                      std::string_view label, Where where) {
  Call call{.kind = Collective::all_reduce_control,
            .dtype = DType::int64,
            .op = op,
            .fold = fold_ranks<std::int64_t>,
            .count = values.size(),
            .label = label,
            .where = where};
  reduce(call, values.data(), values.size_bytes() <= note_limit);
}

LOCKSTEP_INLINE void ControlGroup::broadcast_control(std::string& text, std::size_t root,
                                                     std::string_view label, Where where) {
  Call call{.kind = Collective::broadcast_control, .root = root, .label = label, .where = where};
  check_root(call, size_);
  perform(call, [&] {
    // A short text travels in the root's note, after '='. For a long one, '#' and its length do.
    std::string note;
    if (rank_ == root) {
      note = text.size() < note_limit ? '=' + text : concat('#', text.size());
    }
    if (!transport_.meet(call, std::as_bytes(std::span{note}))) {
      return false;
    }
    note = note_text(transport_.note(root));
    if (note.front() == '=') {
      text = note.substr(1);
      return true;
    }
    call.count = std::stoull(note.substr(1));
    text.resize(call.count);
    return copy_from_root(call, text.data());
  });
}

LOCKSTEP_INLINE std::vector<std::string> ControlGroup::gather_control(std::string_view text,
                                                                      std::string_view label,
                                                                      Where where) {
  std::array longest{static_cast<std::int64_t>(text.size())};
  all_reduce_control(longest, Op::max, label, where);
  std::vector<std::string> texts(rank_ == 0 ? size_ : 0);
  for_each_window({0, static_cast<std::size_t>(longest[0])}, note_limit, [&](Range piece) {
    Call call{.kind = Collective::gather_control, .label = label, .where = where};
    const std::string_view mine = text.substr(std::min(piece.begin, text.size()), piece.size());
    perform(call, [&] { return transport_.meet(call, std::as_bytes(std::span{mine})); });
    for (std::size_t peer = 0; peer < texts.size(); ++peer) {
      texts[peer] += note_text(transport_.note(peer));
    }
  });
  return texts;
}

LOCKSTEP_INLINE void ControlGroup::agree_on(std::string_view what, const std::string& text,
                                            Where where) {
  if (!check_agreement_) {
    return;
  }
  Call call{.kind = Collective::agree_on,
            .dtype = DType::int64,
            .op = Op::min,
            .fold = fold_ranks<std::int64_t>,
            .count = 2,
            .label = what,
            .where = where};
  // One min-reduction of {h, ~h} gives both the least and the greatest hash. They are equal only
  // if all ranks agree.
  const std::uint64_t hash = hash_text(text);
  std::array least{hash, ~hash};
  reduce(call, least.data(), true);
  if (least[0] != ~least[1]) {
    std::string first_ranks = text;
    broadcast_control(first_ranks, 0, what, where);
    std::array line_start{first_different_line(text, first_ranks)};
    all_reduce_control(line_start, Op::min, what, where);
    report_different_lines(transport_, call, text, static_cast<std::size_t>(line_start[0]));
  }
}

LOCKSTEP_INLINE bool ControlGroup::copy_from_root(const Call& call, void* data) {
  std::vector<Range> bounds(size_);
  bounds[call.root] = {0, call.count};
  return transport_.all_gather(call, std::array{Transport::Gathered{data, data, bounds}});
}

LOCKSTEP_INLINE void ControlGroup::reduce(Call& call, void* data, bool in_notes) {
  check_op(call);
  call.senders = size_;
  perform(call, [&] {
    if (!in_notes) {
      return transport_.all_reduce(call, data);
    }
    if (!transport_.meet(call, {static_cast<std::byte*>(data), call.count * size_of(call.dtype)})) {
      return false;
    }
    transport_.fold_notes(call, data);
    return true;
  });
}

}  // namespace lockstep::detail
