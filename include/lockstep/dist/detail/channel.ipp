#pragma once

#include <array>
#include <bit>

#include "lockstep/core/inline.hpp"
#include "lockstep/dist/detail/channel.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Where caller() {
  return context().caller.value_or(Where{});
}

LOCKSTEP_INLINE Request Channel::start(LightFunction<void(Group&, Where)> task) {
  if (overlaps_) {
    return group_.submit(
        [task = std::move(task), &group = group_, where = caller()] { task(group, where); });
  }
  task(group_, caller());
  return {};
}

LOCKSTEP_INLINE void Channel::finish_posted() {
  for (Request& request : std::exchange(posted_, {})) {
    request.wait();
  }
}

LOCKSTEP_INLINE void Channel::send(Command command) {
  if (leading_) {
    command.model = model_;
    post([command](Group& group, Where where) { exchange(group, command, where); });
  }
}

LOCKSTEP_INLINE Command Channel::exchange(Group& group, const Command& mine, Where where) {
  const auto word = [](auto value) { return static_cast<std::int64_t>(value); };
  std::array words{word(mine.kind),
                   word(mine.subject),
                   word(mine.range.begin),
                   word(mine.range.end),
                   word(mine.round.senders),
                   word(mine.round.last),
                   std::bit_cast<std::int64_t>(mine.round.total_weight),
                   word(mine.model)};
  group.all_reduce_control(words, Op::max, "the command for idle ranks", where);
  const auto size = [&](std::size_t index) { return static_cast<std::size_t>(words[index]); };
  return {static_cast<Command::Kind>(words[0]),
          size(1),
          {size(2), size(3)},
          {size(4), words[5] != 0, std::bit_cast<double>(words[6])},
          size(7)};
}

}  // namespace lockstep::detail
