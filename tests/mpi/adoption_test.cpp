#include <mpi.h>

#include <array>
#include <span>

#include "comm/ranks.hpp"

using namespace lockstep;

TEST_CASE("two halves of a job work apart, in the host's rank order and clear of its messages") {
  const FirstProcesses all(4);
  int process = 0;
  MPI_Comm_rank(all.comm(), &process);
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(all.comm(), process % 2, -process, &half);
  int received = 0;
  MPI_Request catch_all = MPI_REQUEST_NULL;
  MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, half, &catch_all);

  std::array sum{process};
  int rank = -1;
  launch_mpi(half, [&](auto& comm) {
    rank = comm.rank();
    comm.all_reduce(std::span{sum});
  });
  MPI_Send(&process, 1, MPI_INT, 1 - rank, 0, half);
  await(catch_all);
  MPI_Comm_free(&half);
  CHECK(rank == (process < 2 ? 1 : 0));
  CHECK(sum[0] == (process % 2 == 0 ? 0 + 2 : 1 + 3));
  CHECK(received == (process + 2) % 4);
}

TEST_CASE("a null communicator is refused") {
  const FirstProcesses all(4);
  CHECK_THROWS_WITH(launch_mpi(MPI_COMM_NULL, [](auto&) {}), contains("MPI_COMM_NULL"));
}
