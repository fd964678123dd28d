#pragma once

// What a backend provides. Every collective starts with a meeting, at which each rank shows the
// others the fingerprint of its call and a short note. No buffer is touched unless all ranks came
// and agree, and a small collective needs nothing more: its data is the note.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "lockstep/comm/call.hpp"
#include "lockstep/comm/deadlock.hpp"
#include "lockstep/comm/fold.hpp"
#include "lockstep/core/error.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/core/light/function.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/core/range.hpp"

namespace lockstep {

struct CommOptions {
  /// Seconds that a rank waits for the others to reach a collective, or for a message. It may be
  /// infinite.
  double timeout = 600;
  /// Whether ranks compare their models, their optimizers' settings and what each collective is
  /// for. Operations, counts, types and roots cost nothing to compare, so they always are.
  bool check_agreement = true;
  /// What an error tells the user to raise, such as a program's flag. It must outlive the job.
  std::string_view timeout_name = "CommOptions::timeout";
  /// Whether every rank sees the folders that a run saves to. If not, only rank 0 writes or reads
  /// checkpoints and saved models, and the other ranks' shards travel through it. All ranks must
  /// give the same. What a run starts from, its model and data, each rank still reads itself.
  bool shared_files = true;
};

namespace detail {

using Bytes = std::span<const std::byte>;

/// The longest note. With its heading it fits the 4 KiB that MPI libraries send without asking.
inline constexpr std::size_t note_limit = 3968;

/// How much of each peer's data a reduction holds at a time, where it has to be received.
inline constexpr std::size_t default_window_bytes = std::size_t{2} << 20U;

void check_options(const CommOptions& options);
void* element_at(void* data, std::size_t index, DType dtype);
const void* element_at(const void* data, std::size_t index, DType dtype);

/// `to` may be `from`, and either may be null when there is nothing to copy.
void copy_elements(void* to, const void* from, std::size_t count, DType dtype);

/// The first thing that went wrong in a job. It never changes once set.
class Failure {
 public:
  /// Returns whether this was the first.
  bool record(const std::string& message);

  bool happened() const { return happened_; }
  std::string message() const { return happened_ ? message_ : std::string(); }

  void throw_if_happened() const;

 private:
  std::mutex mutex_;
  std::string message_;
  std::atomic<bool> happened_ = false;
};

/// One rank's connection to the others of a group. Each collective meets them first. If their calls
/// differ, it moves nothing and returns false, on every rank. If the job has failed, it throws.
/// A rank makes one call at a time, whichever group it is on.
class Transport {
 public:
  /// `bounds[r]` is the part of `whole` that rank r supplies. `mine` may be its place in `whole`.
  struct Gathered {
    const void* mine;
    void* whole;
    std::span<const Range> bounds;
  };

  /// `bounds[r]` is the part of `whole` that rank r receives.
  struct ScatterInput {
    const void* whole;
    std::span<const Range> bounds;
  };

  /// `window` counts from the start of the whole buffer; `copies[r]` points at sender r's window.
  using Visit =
      FunctionRef<std::size_t /*part*/, Range /*window*/, std::span<const void* const> /*copies*/>;

  /// `members` are ranks of the job, in the group's order. `job_rank` is one of them.
  Transport(RankList members, std::size_t job_rank, std::size_t job_size,
            const CommOptions& settings);
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  std::size_t rank() const { return rank_; }
  std::size_t size() const { return members_.size(); }
  const RankList& members() const { return members_; }
  std::size_t job_rank() const { return members_[rank_]; }
  /// Tells groups apart, and is the same on all their members.
  std::uint64_t id() const { return id_; }
  virtual bool remote() const = 0;

  virtual bool meet(const Call& call, Bytes note) = 0;
  /// What `peer` brought to the last meeting, aligned for any element.
  virtual Bytes note(std::size_t peer) const = 0;

  /// Reduces the notes of the last meeting, which were the ranks' elements, into `data`.
  LOCKSTEP_INLINE virtual void fold_notes(const Call& call, void* data);

  virtual bool all_gather(const Call& call, std::span<const Gathered> parts) = 0;
  /// `visit` must not throw.
  virtual bool exchange(const Call& call, std::span<const ScatterInput> parts,
                        const Visit& visit) = 0;
  virtual bool all_reduce(const Call& call, void* data) = 0;

  /// The connection to another group of this job. Each of its members asks once.
  virtual std::unique_ptr<Transport> subgroup(RankList members) = 0;

  /// Posts a copy of `data` to `call.peer`, and waits for nothing.
  virtual void send(const Call& call, const void* data) = 0;
  /// Waits for the next message from `call.peer`. If it is not what the call expects, this moves
  /// nothing and returns the description of its `send`.
  virtual std::optional<std::string> receive(const Call& call, void* data) = 0;
  /// The description of a `send` to this rank, on any group, that it has not received.
  virtual std::optional<std::string> unreceived() = 0;

  /// Fails the job, unless it has failed already. Any thread may call it.
  virtual void poison(const std::string& message) = 0;

  /// Says that the rank's own thread is idle until its helper thread is done.
  virtual void set_main_thread_idle(bool /*idle*/) {}

 protected:
  static constexpr double forever = std::numeric_limits<double>::infinity();

  const CommOptions& options() const { return options_; }
  double timeout() const { return options_.timeout; }
  void set_timeout(double seconds) { options_.timeout = seconds; }

  /// A rank may go on working for any time after the others have returned.
  double timeout_of(const Call& call) const;

  /// Whether `peer` has come to the meeting that this rank is at.
  virtual bool arrived(std::size_t peer) const = 0;

  /// The ranks of the job that have not.
  RankList missing() const;

  Wait meeting_wait(const Call& call) const;

  /// `came` says whether the message is there, and must outlive the result.
  template <class Came>
  Wait message_wait(const Call& call, const Came& came) {
    return {call, job_rank(), true,
            [&call, &came] { return came() ? std::nullopt : std::optional(call.peer); },
            [this] { return unreceived(); }};
  }

 private:
  RankList members_;
  std::size_t rank_;
  bool whole_job_;
  CommOptions options_;
  std::uint64_t id_ = 0;
  LightVector<const void*> notes_ = LightVector<const void*>(members_.size());
};

}  // namespace detail
}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/comm/transport.ipp"
#endif
