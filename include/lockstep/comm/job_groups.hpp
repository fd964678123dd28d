#pragma once

// One rank's part in a job, from start to end: the groups that it belongs to, the queue that orders
// its calls on all of them, and how it finishes together with the other ranks.

#include <functional>
#include <memory>

#include "lockstep/comm/call_queue.hpp"
#include "lockstep/comm/group.hpp"
#include "lockstep/comm/transport.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/core/light/vector.hpp"

namespace lockstep::detail {

class JobGroups final : public GroupOwner {
 public:
  /// `transport` connects all the ranks.
  JobGroups(Transport& transport, const CommOptions& options);
  JobGroups(const JobGroups&) = delete;
  JobGroups& operator=(const JobGroups&) = delete;

  /// An extension may refer to any group, so they all go before the first group does.
  LOCKSTEP_INLINE ~JobGroups() override;

  /// Runs the rank's whole program, and then waits for the other ranks to end theirs.
  void run(const std::function<void(Group&)>& program);

  CallQueue& queue() override { return queue_; }
  Group& whole() override { return *groups_.front().group; }

  LOCKSTEP_INLINE Group& group_of(const RankList& members) override;

 private:
  struct Entry {
    const Transport* transport;
    std::unique_ptr<Group> group;
  };

  Group& add(Transport& transport);

  Transport& transport_;
  CommOptions options_;
  LightVector<std::unique_ptr<Transport>> subgroup_transports_;
  LightVector<Entry> groups_;  // In the order made, so the whole job's is first.
  CallQueue queue_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/comm/job_groups.ipp"
#endif
