// 1. Collectives: how ranks talk.
//
// A rank is one copy of the program, here a thread. Ranks share nothing but collectives: calls that
// all of them make together. All of data-parallel training is built from four of these.

#include <cstdio>
#include <span>
#include <string>
#include <vector>

#include "lockstep/comm/threads.hpp"
#include "tutorial.hpp"

using namespace lockstep;

namespace {

using Values = std::vector<float>;

constexpr int world = 3;

/// Rank 0 starts with 1 to 7, rank 1 with 10 to 70, and rank 2 with 100 to 700.
Values start_of(int rank) {
  Values values{1, 2, 3, 4, 5, 6, 7};
  for (float& value : values) {
    value *= rank == 0 ? 1.0F : rank == 1 ? 10.0F : 100.0F;
  }
  return values;
}

void show(const char* title, const std::vector<Values>& ranks) {
  std::printf("%s\n", title);
  for (int rank = 0; rank < world; ++rank) {
    std::printf("  rank %d:", rank);
    for (const float value : ranks[rank]) {
      std::printf(" %4g", value);
    }
    std::printf("\n");
  }
}

void lesson() {
  // Each rank writes only its own entry of these.
  std::vector<Values> copied(world);
  std::vector<Values> summed(world);
  std::vector<Values> chunks(world);
  std::vector<Values> joined(world);

  // `launch` runs the function on three threads, and returns when all have finished.
  launch(world, [&](auto& comm) {
    const int rank = comm.rank();

    // Everyone gets one rank's values. This is how the ranks start from the same weights.
    copied[rank] = start_of(rank);
    comm.broadcast(std::span{copied[rank]}, /*root=*/0);

    // Everyone gets the sum. This is how DDP combines gradients.
    summed[rank] = start_of(rank);
    comm.all_reduce(std::span{summed[rank]}, Op::sum);

    // Everyone gets one chunk of the sum. Seven does not divide by three, so one chunk is longer.
    const Values mine = start_of(rank);
    chunks[rank].resize(chunk_bounds(mine.size(), world)[rank].size());
    comm.reduce_scatter(std::span{mine}, std::span{chunks[rank]}, Op::sum);

    // Everyone gets all the chunks. ZeRO works between these last two calls: while each rank has
    // only its chunk of the gradient, it updates only that chunk of the weights.
    joined[rank].resize(mine.size());
    comm.all_gather(std::span{chunks[rank]}, std::span{joined[rank]});
  });

  show("at the start", {start_of(0), start_of(1), start_of(2)});
  show("broadcast from rank 0", copied);
  show("all_reduce", summed);
  show("reduce_scatter", chunks);
  show("all_gather of those chunks", joined);

  const Values sum{111, 222, 333, 444, 555, 666, 777};
  tutorial::claim(copied == std::vector(world, start_of(0)), "broadcast copies rank 0's values");
  tutorial::claim(summed == std::vector(world, sum), "all_reduce gives every rank the sum");
  tutorial::claim(joined == summed, "reduce_scatter and then all_gather make an all_reduce");

  // Every rank must make the same calls in the same order. Here rank 2 does not.
  std::string message;
  try {
    launch(world, [](auto& comm) {
      Values values = start_of(comm.rank());
      if (comm.rank() == 2) {
        comm.broadcast(std::span{values});
      } else {
        comm.all_reduce(std::span{values});
      }
    });
  } catch (const Error& error) {
    message = error.what();
  }
  std::printf("\n%s\n", message.c_str());
  tutorial::claim(message.find("rank 2") != std::string::npos,
                  "a rank that goes astray is named, and nothing hangs");
}

}  // namespace

int main() {
  return tutorial::run(lesson);
}
