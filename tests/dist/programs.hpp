#pragma once

// A training program that is written once, and run both with its models sharded and on one thread.

#include <algorithm>
#include <array>
#include <filesystem>
#include <functional>
#include <memory>
#include <vector>

#include "dist/problem.hpp"
#include "lockstep/dist/sharded_model.hpp"
#include "support/temp_folder.hpp"

namespace lockstep::testing {

/// What a program knows of where it runs. On one thread, `comm` is null.
struct Ranked {
  TestComm* comm = nullptr;
  Sharding sharding{};

  int rank() const { return comm != nullptr ? comm->rank() : 0; }

  std::unique_ptr<ShardedModel> shard(Module& model) const {
    return comm != nullptr ? std::make_unique<ShardedModel>(model, *comm, sharding) : nullptr;
  }
};

/// Rank 0's `folder`. Under MPI each process has made its own.
inline std::filesystem::path rank_0s(const TempFolder& folder, TestComm& comm) {
  std::array<std::uint8_t, 4096> text{};
  std::ranges::copy(folder.path().string(), text.begin());
  comm.broadcast(std::span(text));
  return reinterpret_cast<const char*>(text.data());
}

inline Numbers joined(Numbers first, const Numbers& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// Every parameter at full precision, whether or not it is sharded.
inline Numbers all_weights(const Module& model) {
  SGD reader(model);
  return weights_of(model.parameters(), reader);
}

/// Checks that on each of `worlds`, at every stage, every rank returns the bits that one thread
/// does. Returns those numbers.
inline Numbers check_program(const std::vector<int>& worlds,
                             const std::function<Numbers(Ranked&)>& program,
                             const ShardOptions& options = {}) {
  manual_seed(0);
  Ranked alone;
  Numbers expected = program(alone);
  for (const int world : worlds) {
    for (int stage = 0; stage <= 3; ++stage) {
      CAPTURE(world, stage);
      const auto seen = results_of(world, [&](TestComm& comm) {
        manual_seed(0);
        Ranked ranked{&comm, {stage, options}};
        return bits_of(program(ranked));
      });
      CHECK(seen == std::vector(world, bits_of(expected)));
    }
  }
  return expected;
}

}  // namespace lockstep::testing
