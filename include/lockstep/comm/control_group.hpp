#pragma once

// The calls by which ranks keep in step: barriers, flags, short texts and checks that they agree.
// None counts as traffic. `Group` adds the calls that move a program's data.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/agreement.hpp"
#include "lockstep/comm/call.hpp"
#include "lockstep/comm/call_queue.hpp"
#include "lockstep/comm/fold.hpp"
#include "lockstep/comm/request.hpp"
#include "lockstep/comm/transport.hpp"
#include "lockstep/core/context.hpp"
#include "lockstep/core/light/function.hpp"

namespace lockstep::detail {

class Group;

/// What a group needs of the job that it is part of. See `JobGroups`.
class GroupOwner {
 public:
  virtual ~GroupOwner() = default;
  virtual CallQueue& queue() = 0;
  /// The group of all the job's ranks, in order.
  virtual Group& whole() = 0;
  /// The one group that has these ranks of the job, in this order.
  virtual Group& group_of(const RankList& members) = 0;
};

/// Orders, checks and times one rank's calls. A `label` says what a call is for: it is compared
/// between ranks and printed in errors. A call never ends, even by throwing, while a peer may still
/// use its buffers. Once any group of the job has failed, every call throws.
class ControlGroup {
 public:
  ControlGroup(GroupOwner& job, Transport& transport, const CommOptions& options)
      : job_(job),
        transport_(transport),
        rank_(transport.rank()),
        size_(transport.size()),
        check_agreement_(options.check_agreement),
        shared_files_(options.shared_files) {}

  std::size_t rank() const { return rank_; }
  std::size_t size() const { return size_; }
  std::size_t job_rank() const { return transport_.job_rank(); }
  bool remote() const { return transport_.remote(); }
  bool shared_files() const { return shared_files_; }

  void barrier(std::string_view label, Where where = {});

  /// Waits, with no timeout, for the other ranks to return from their programs.
  void meet_at_end();

  /// An all-reduce of control values, such as flags and counts. It is not counted as traffic.
  void all_reduce_control(std::span<std::int64_t> values, Op op, std::string_view label,
                          Where where = {});

  /// The same for a broadcast, of a length that only `root` knows.
  void broadcast_control(std::string& text, std::size_t root, std::string_view label,
                         Where where = {});

  /// Gives rank 0 every rank's text, of any length, and gives the others nothing.
  std::vector<std::string> gather_control(std::string_view text, std::string_view label,
                                          Where where = {});

  /// Fails the group unless all ranks give the same lines, naming the first line that differs.
  void agree_on(std::string_view what, const std::string& text, Where where = {});

  /// Runs `task`, which makes calls on any group, on the rank's helper thread. See `CallQueue`.
  Request submit(LightFunction<void()> task) { return job_.queue().submit(std::move(task)); }

  /// Ends every rank of the job with an error that names this one and `cause`.
  void abort(const std::string& cause) noexcept { job_.queue().abort(cause); }

 protected:
  GroupOwner& job() const { return job_; }
  Transport& transport() const { return transport_; }

  /// `communicate` returns whether the ranks' calls agreed.
  template <class Communicate>
  void perform(Call& call, const Communicate& communicate) {
    job_.queue().drain();
    std::string name;
    if (context().timeline != nullptr) {
      name = collective_name(call.kind);
      name.append(call.label.empty() ? "" : " ").append(call.label);
    }
    const Timed timed(Activity::collective, name);
    try {
      const CallQueue::Entry entry(job_.queue(), call);
      const bool is_message = call.kind == Collective::send || call.kind == Collective::receive;
      call.number = is_message ? 0 : ++calls_;
      call.fingerprint = fingerprint_of(call, check_agreement_);
      if (!communicate()) {
        report_different_calls(transport_, call);
      }
    } catch (...) {
      // If it was this rank's alone, say out of memory, the rest must know.
      abort(current_cause());
      throw;
    }
  }

  /// A broadcast is an all-gather in which one rank supplies everything.
  bool copy_from_root(const Call& call, void* data);

  void reduce(Call& call, void* data, bool in_notes);

 private:
  GroupOwner& job_;
  Transport& transport_;
  std::size_t rank_;
  std::size_t size_;
  bool check_agreement_;
  bool shared_files_;
  std::uint64_t calls_ = 0;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/comm/control_group.ipp"
#endif
