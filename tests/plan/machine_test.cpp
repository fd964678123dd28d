#include "lockstep/plan/machine.hpp"

#include "support/catch.hpp"
#include "support/temp_folder.hpp"

namespace lockstep::testing {

TEST_CASE("the memory limit is the least of the machine's and of every enclosing cgroup's") {
  const TempFolder root;
  CHECK(detail::memory_limit(root.path()).bytes == std::numeric_limits<std::size_t>::max());

  root.write("proc/meminfo", "MemTotal:  9000 kB\nMemAvailable:    8000 kB\n");
  root.write("proc/self/cgroup", "5:cpu:/\n4:cpuacct,memory:/old\n0::/jobs/mine\n");
  root.write("sys/fs/cgroup/jobs/mine/memory.max", "max\n");
  CHECK(detail::memory_limit(root.path()).bytes == 8'192'000);

  root.write("sys/fs/cgroup/jobs/memory.max", "7000000\n");
  CHECK(detail::memory_limit(root.path()).bytes == 7'000'000);
  CHECK_THAT(detail::memory_limit(root.path()).source, contains("cgroup"));

  root.write("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "6000000\n");
  CHECK(detail::memory_limit(root.path()).bytes == 6'000'000);
}

}  // namespace lockstep::testing
