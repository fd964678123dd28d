#include "same_bits/runs.hpp"
#include "support/catch.hpp"

TEST_CASE("trained weights have their pinned hashes at 1, 2 and 7 threads") {
  for (const std::size_t threads : {1, 2, 7}) {
    const lockstep::detail::Override chosen(lockstep::detail::context().threads, threads);
    for (const lockstep::pinned::Run& run : lockstep::pinned::runs) {
      CAPTURE(threads, run.name);
      CHECK(hash_of(run) == run.hash);
    }
  }
}
