#include "lockstep/plan/machine.hpp"

#include "support/catch.hpp"
#include "support/temp_folder.hpp"

namespace lockstep::testing {

TEST_CASE("the memory limit is the least of the machine's and of every enclosing cgroup's") {
  const TempFolder root;
  CHECK(memory_limit(root.path()).bytes == std::numeric_limits<std::size_t>::max());

  root.write("proc/meminfo", "MemTotal:  9000 kB\nMemAvailable:    8000 kB\n");
  root.write("proc/self/cgroup", "5:cpu:/\n4:cpuacct,memory:/old\n0::/jobs/mine\n");
  root.write("sys/fs/cgroup/jobs/mine/memory.max", "max\n");
  CHECK(memory_limit(root.path()).bytes == 8'192'000);

  root.write("sys/fs/cgroup/jobs/memory.max", "7000000\n");
  CHECK(memory_limit(root.path()).bytes == 7'000'000);
  CHECK_THAT(memory_limit(root.path()).source, contains("cgroup"));

  root.write("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "6000000\n");
  CHECK(memory_limit(root.path()).bytes == 6'000'000);
}

TEST_CASE("memory.high is a limit, and what other processes hold of a cgroup is not free") {
  const TempFolder root;
  root.write("proc/self/cgroup", "0::/job\n");
  root.write("sys/fs/cgroup/job/memory.max", "9000000\n");
  root.write("sys/fs/cgroup/job/memory.high", "8000000\n");
  CHECK(memory_limit(root.path()).bytes == 8'000'000);
  CHECK_THAT(memory_limit(root.path()).source, contains("memory.high"));

  // Of 5 MB in use, 1.5 are cached files and 1.024 this process's own.
  root.write("sys/fs/cgroup/job/memory.current", "5000000\n");
  root.write("sys/fs/cgroup/job/memory.stat",
             "file 2000000\nshmem 500000\ninactive_file 1000000\nactive_file 500000\n");
  root.write("proc/self/status", "VmRSS:\t 3000 kB\nRssAnon:\t 1000 kB\n");
  CHECK(memory_limit(root.path()).bytes == 8'000'000 - 2'476'000);

  root.write("proc/self/cgroup", "4:memory:/\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "6000000\n");
  root.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "4024000\n");
  root.write("sys/fs/cgroup/memory/memory.stat", "active_file 7\ntotal_active_file 1000000\n");
  CHECK(memory_limit(root.path()).bytes == 4'000'000);

  root.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "9000000\n");
  CHECK(memory_limit(root.path()).bytes == 0);
}

TEST_CASE("a folder on tmpfs is in memory, even before it is made") {
  std::ifstream mounts("/proc/self/mounts");
  std::string shared_memory;
  for (std::string line; std::getline(mounts, line);) {
    shared_memory = line.find(" /dev/shm ") != std::string::npos ? line : shared_memory;
  }
  CHECK(detail::is_in_memory("/dev/shm/not/made") ==
        (shared_memory.find(" tmpfs ") != std::string::npos));
  CHECK_FALSE(detail::is_in_memory("/proc/not/made"));
  CHECK_FALSE(detail::is_in_memory(""));
}

}  // namespace lockstep::testing
