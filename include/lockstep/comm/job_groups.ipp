#pragma once

#include "lockstep/comm/agreement.hpp"
#include "lockstep/comm/job_groups.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE JobGroups::JobGroups(Transport& transport, const CommOptions& options)
    : transport_(transport), options_(options), queue_(transport) {
  add(transport);
}

LOCKSTEP_INLINE JobGroups::~JobGroups() {
  for (const Entry& entry : groups_) {
    entry.group->extension().reset();
  }
}

LOCKSTEP_INLINE void JobGroups::run(const std::function<void(Group&)>& program) {
  try {
    program(whole());
    whole().meet_at_end();
    if (const auto message = transport_.unreceived()) {
      fail_together(transport_, concat(*message, ", but rank ", transport_.rank(),
                                       " returned without receiving it."));
    }
    // Ranks made the groups that they share in the same order, so these calls match.
    for (const Entry& entry : groups_) {
      if (const std::shared_ptr<GroupExtension>& extension = entry.group->extension()) {
        extension->finish();
      }
    }
    whole().meet_at_end();
  } catch (...) {
    queue_.abort(current_cause());
    queue_.drain();
    throw;
  }
}

LOCKSTEP_INLINE Group& JobGroups::group_of(const RankList& members) {
  for (const Entry& entry : groups_) {
    if (members == entry.transport->members()) {
      return *entry.group;
    }
  }
  return add(*subgroup_transports_.push_back(transport_.subgroup(members)));
}

LOCKSTEP_INLINE Group& JobGroups::add(Transport& transport) {
  groups_.push_back({&transport, std::make_unique<Group>(*this, transport, options_)});
  return *groups_.back().group;
}

}  // namespace lockstep::detail
