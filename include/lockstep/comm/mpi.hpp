#pragma once

// The MPI backend. Link to `lockstep::mpi`.

#include <mpi.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "lockstep/comm/comm.hpp"
#include "lockstep/comm/job_groups.hpp"
#include "lockstep/comm/launcher.hpp"
#include "lockstep/comm/mpi/mailbox.hpp"
#include "lockstep/comm/mpi/polling.hpp"
#include "lockstep/comm/mpi/transport.hpp"
#include "lockstep/core/random.hpp"

namespace lockstep {

/// The backend whose ranks are MPI processes.
struct Mpi {};

/// A process's place in its MPI job.
struct MpiProcess {
  std::size_t rank = 0;
  std::size_t count = 1;
  std::size_t on_this_machine = 1;  ///< Processes, this one included.
};

namespace detail {

/// Has `MPI_Finalize` run `task` first, whoever calls it. The standard provides for this: it begins
/// by deleting the attributes of `MPI_COMM_SELF`. Returns the attribute's key.
inline int before_mpi_finalize(std::function<void()> task) {
  const auto run = [](MPI_Comm, int, void* attribute, void*) {
    const std::unique_ptr<std::function<void()>> stored(
        static_cast<std::function<void()>*>(attribute));
    (*stored)();
    return int{MPI_SUCCESS};
  };
  int key = 0;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, run, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, new std::function<void()>(std::move(task)));
  return key;
}

inline bool mpi_initialized() {
  int flag = 0;
  MPI_Initialized(&flag);
  return flag != 0;
}

inline bool mpi_finalized() {
  int flag = 0;
  MPI_Finalized(&flag);
  return flag != 0;
}

/// Asked before MPI starts, since a process that finds itself alone rewrites those variables.
inline const std::optional<Launcher>& first_launcher() {
  static const std::optional<Launcher> launcher = find_launcher();
  return launcher;
}

/// MPI cannot be started twice, so if it is started here it lasts until the process exits.
inline void start_mpi() {
  if (mpi_initialized()) {
    return;
  }
  first_launcher();
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
  std::atexit([] {
    if (!mpi_finalized()) {
      MPI_Finalize();
    }
  });
}

/// Under the launcher of another MPI library, each process finds itself alone, and would repeat the
/// whole run.
inline void check_launcher() {
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  const std::optional<Launcher>& launcher = first_launcher();
  if (launcher && launcher->processes > static_cast<std::size_t>(size)) {
    fail("the launcher started ", launcher->exact ? "" : "at least ", launcher->processes,
         " processes (by ", launcher->variable, "), but MPI has a world of ", size,
         ". Use the mpirun of the MPI library that this program was built with, or an srun "
         "--mpi=TYPE that the library supports.");
  }
}

inline void check_host(MPI_Comm host) {
  if (!mpi_initialized() || mpi_finalized()) {
    fail("launch_mpi: MPI ", mpi_initialized() ? "has been finalised" : "is not initialised",
         ". Call it between MPI_Init_thread and MPI_Finalize.");
  }
  int level = 0;
  MPI_Query_thread(&level);
  if (level < MPI_THREAD_SERIALIZED) {
    fail("launch_mpi: MPI runs at ",
         level == MPI_THREAD_SINGLE ? "MPI_THREAD_SINGLE" : "MPI_THREAD_FUNNELED",
         ", but non-blocking collectives call it from a helper thread. Start it with "
         "MPI_Init_thread and MPI_THREAD_SERIALIZED or MPI_THREAD_MULTIPLE.");
  }
  if (host == MPI_COMM_NULL) {
    fail("launch_mpi: the communicator is MPI_COMM_NULL. Call it only on that group's members.");
  }
  int between_groups = 0;
  MPI_Comm_test_inter(host, &between_groups);
  if (between_groups != 0) {
    fail("launch_mpi: the communicator joins two groups. Merge them with MPI_Intercomm_merge.");
  }
}

/// A communicator of the same ranks whose messages cannot meet the host program's.
inline MPI_Comm duplicate(MPI_Comm host, double seconds) {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Comm_idup(host, &comm, &request);
  if (!poll_until([&] { return all_complete({&request, 1}); }, seconds)) {
    end_mpi_job(concat("not every rank called launch_mpi within ", seconds, " s. Ending the job."));
  }
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_ARE_FATAL);
  return comm;
}

/// Waits for the peers' farewells, and returns whether they all came.
inline bool await_farewells(Mailbox& mailbox, double seconds) {
  return poll_until(
      [&] {
        mailbox.poll();
        return mailbox.closed();
      },
      seconds);
}

/// The same within `MPI_Finalize`, which would otherwise wait for a stuck peer for ever.
inline void require_farewells(Mailbox& mailbox, double seconds) {
  if (!await_farewells(mailbox, seconds)) {
    const auto missing = mailbox.remaining();
    end_mpi_job(concat("rank ", mailbox.rank(), " has stopped, but ",
                       missing.empty() ? "its peers" : name_ranks(missing),
                       " did not within another ", seconds, " s. Ending the job."));
  }
}

/// Peers that are slow must not hold up this rank's error, so they get their `seconds` later.
inline void close_mailbox(const std::shared_ptr<Mailbox>& mailbox, double seconds) {
  if (!await_farewells(*mailbox, 0.1)) {
    before_mpi_finalize([=] { require_farewells(*mailbox, seconds); });
  }
}

/// While it lasts, a program that calls `exit` fails the job. Its process would otherwise wait in
/// `MPI_Finalize` for the other ranks, while they wait for it.
class ExitWatch {
 public:
  ExitWatch(MpiJob& job, double seconds)
      : key_(before_mpi_finalize([this, &job, seconds] {
          if (watching_) {
            leave(job, seconds);
          }
        })) {}
  ExitWatch(const ExitWatch&) = delete;
  ExitWatch& operator=(const ExitWatch&) = delete;
  ~ExitWatch() {
    watching_ = false;
    MPI_Comm_delete_attr(MPI_COMM_SELF, key_);
    MPI_Comm_free_keyval(&key_);
  }

 private:
  static void leave(MpiJob& job, double seconds) {
    const std::string message = concat("rank ", job.mailbox().rank(),
                                       " failed: it called exit or MPI_Finalize inside launch_mpi");
    job.poison(message);
    if (!poll_until([&] { return !job.in_call(); }, seconds)) {
      end_mpi_job(message + ", in the middle of a call. Ending the job.");
    }
    require_farewells(job.mailbox(), seconds);
  }

  bool watching_ = true;
  int key_;
};

inline void launch_processes(MPI_Comm host, const std::function<void(Group&)>& program,
                             const CommOptions& options,
                             std::size_t message_bytes = mpi_message_bytes) {
  check_options(options);
  check_host(host);
  const double time_to_start = std::max(options.timeout, 30.0);
  const auto mailbox = std::make_shared<Mailbox>(duplicate(host, time_to_start));
  const Override fresh(context(), context_for_rank(mailbox->rank(), context().random.seed));
  MpiJob job(*mailbox);
  MpiTransport transport(job, all_ranks(mailbox->size()), options, message_bytes);
  std::exception_ptr thrown;
  try {
    const ExitWatch watch(job, std::max(options.timeout, 1.0));
    transport.introduce(time_to_start);
    JobGroups(transport, options).run(program);
  } catch (...) {
    thrown = std::current_exception();
  }
  job.say_farewell();
  // Do not wait again for a rank that has already timed out.
  close_mailbox(mailbox, job.timed_out() ? 1.0 : std::max(options.timeout, 1.0));
  if (thrown) {
    std::rethrow_exception(thrown);
  }
}

}  // namespace detail

/// Calls `program(comm)` on this thread, as one of the ranks of `host`, all of which must call
/// this. Its messages use a duplicate of `host`, so they never meet the program's. It needs
/// `MPI_THREAD_SERIALIZED`, or `MPI_THREAD_MULTIPLE` if `program` calls MPI itself. If any rank
/// fails, that rank rethrows its exception, and each of the others throws an `Error` that names it.
/// The processes can then exit normally. `MPI_Abort` is called only when a process has not answered
/// within the timeout.
template <class Program>
void launch_mpi(MPI_Comm host, Program&& program, const CommOptions& options = {}) {
  detail::launch_processes(
      host,
      [&](detail::Group& group) {
        Comm<Mpi> comm(group);
        program(comm);
      },
      options);
}

/// The same over all the processes of the job. If MPI is not initialised, this initialises it, and
/// finalises it when the process exits. It throws if the launcher started more processes than MPI
/// sees.
template <class Program>
void launch_mpi(Program&& program, const CommOptions& options = {}) {
  detail::start_mpi();
  if (!detail::mpi_finalized()) {
    detail::check_launcher();
  }
  launch_mpi(MPI_COMM_WORLD, program, options);
}

/// Initialises MPI as `launch_mpi` does, for a program that needs its place before it launches.
/// Every process must call it.
inline MpiProcess join_mpi() {
  detail::start_mpi();
  detail::check_host(MPI_COMM_WORLD);
  detail::check_launcher();
  int rank = 0;
  int count = 1;
  int local = 1;
  MPI_Comm machine = MPI_COMM_NULL;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &count);
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
  MPI_Comm_size(machine, &local);
  MPI_Comm_free(&machine);
  return {static_cast<std::size_t>(rank), static_cast<std::size_t>(count),
          static_cast<std::size_t>(local)};
}

}  // namespace lockstep
