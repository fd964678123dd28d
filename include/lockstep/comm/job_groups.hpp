#pragma once

// One rank's part in a job, from start to end: the groups that it belongs to, the queue that orders
// its calls on all of them, and how it finishes together with the other ranks.

#include <functional>
#include <memory>

#include "lockstep/comm/agreement.hpp"
#include "lockstep/comm/call_queue.hpp"
#include "lockstep/comm/group.hpp"
#include "lockstep/comm/transport.hpp"
#include "lockstep/core/light/vector.hpp"

namespace lockstep::detail {

class JobGroups final : public GroupOwner {
 public:
  /// `transport` connects all the ranks.
  JobGroups(Transport& transport, const CommOptions& options)
      : transport_(transport), options_(options), queue_(transport) {
    add(transport);
  }
  JobGroups(const JobGroups&) = delete;
  JobGroups& operator=(const JobGroups&) = delete;

  /// An extension may refer to any group, so they all go before the first group does.
  ~JobGroups() override {
    for (const Entry& entry : groups_) {
      entry.group->extension().reset();
    }
  }

  /// Runs the rank's whole program, and then waits for the other ranks to end theirs.
  void run(const std::function<void(Group&)>& program) {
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

  CallQueue& queue() override { return queue_; }
  Group& whole() override { return *groups_.front().group; }

  Group& group_of(const RankList& members) override {
    for (const Entry& entry : groups_) {
      if (members == entry.transport->members()) {
        return *entry.group;
      }
    }
    return add(*subgroup_transports_.push_back(transport_.subgroup(members)));
  }

 private:
  struct Entry {
    const Transport* transport;
    std::unique_ptr<Group> group;
  };

  Group& add(Transport& transport) {
    groups_.push_back({&transport, std::make_unique<Group>(*this, transport, options_)});
    return *groups_.back().group;
  }

  Transport& transport_;
  CommOptions options_;
  LightVector<std::unique_ptr<Transport>> subgroup_transports_;
  LightVector<Entry> groups_;  // In the order made, so the whole job's is first.
  CallQueue queue_;
};

}  // namespace lockstep::detail
