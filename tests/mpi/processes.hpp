#pragma once

// How the processes that run a test keep together outside the library. They wait without spinning,
// since there are usually more of them than cores.

#include <mpi.h>

#include <stdexcept>
#include <string>

#include "lockstep/comm/mpi.hpp"

inline void await(MPI_Request& request) {
  if (!lockstep::detail::poll_until(
          [&] {
            return lockstep::detail::all_complete({&request, 1});
          },
          120)) {
    lockstep::detail::end_mpi_job("the processes of a test have lost each other");
  }
}

inline double largest_of(double value) {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD, &request);
  await(request);
  return value;
}

/// Gives every process the string or vector that `root` has.
template <class Container>
void share_from(int root, Container& values) {
  int count = static_cast<int>(values.size());
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibcast(&count, 1, MPI_INT, root, MPI_COMM_WORLD, &request);
  await(request);
  values.resize(count);
  MPI_Ibcast(values.data(), count * static_cast<int>(sizeof(values[0])), MPI_BYTE, root,
             MPI_COMM_WORLD, &request);
  await(request);
}

/// A communicator of the first `count` processes. On the others it is null.
class FirstProcesses {
 public:
  explicit FirstProcesses(int count) {
    lockstep::detail::start_mpi();
    int rank = 0;
    int size = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (count > size) {
      throw std::runtime_error("run this test with mpirun -n " + std::to_string(count));
    }
    MPI_Comm_split(MPI_COMM_WORLD, rank < count ? 0 : MPI_UNDEFINED, rank, &comm_);
  }
  FirstProcesses(const FirstProcesses&) = delete;
  FirstProcesses& operator=(const FirstProcesses&) = delete;
  ~FirstProcesses() {
    if (comm_ != MPI_COMM_NULL) {
      MPI_Comm_free(&comm_);
    }
  }

  MPI_Comm comm() const { return comm_; }

 private:
  MPI_Comm comm_ = MPI_COMM_NULL;
};
