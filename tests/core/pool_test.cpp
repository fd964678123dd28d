#include "lockstep/core/pool.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <thread>
#include <vector>

#include "support/catch.hpp"
#include "support/temp_folder.hpp"

using namespace lockstep;

namespace pool_test {

constexpr std::size_t costly = std::size_t{1} << 30U;

struct PoolSize : detail::Override<std::size_t> {
  explicit PoolSize(std::size_t count) : Override(detail::context().threads, count) {}
};

/// Runs `body` in each of `count` tasks while all of them are running. Returns false if they never
/// were.
bool all_at_once(std::size_t count, detail::FunctionRef<detail::PoolTask> body) {
  std::atomic<std::size_t> arrived = 0;
  std::atomic<bool> met = true;
  const auto until = detail::WaitClock::now() + std::chrono::seconds(60);
  detail::parallel_for({.tasks = count, .cost = costly, .scratch_bytes = 1000},
                       [&](detail::PoolTask task) {
                         for (++arrived; arrived < count && met;) {
                           met = detail::WaitClock::now() < until;
                           std::this_thread::yield();
                         }
                         body(task);
                       });
  return met;
}

TEST_CASE("each item is visited once, in the same ranges at any number of threads") {
  const auto ranges = [](std::size_t threads, std::size_t count, std::size_t cost) {
    const PoolSize chosen(threads);
    std::vector<std::size_t> marks(count);
    detail::parallel_ranges("test", count, cost, [&](Range range) {
      for (std::size_t item = range.begin; item < range.end; ++item) {
        marks[item] += range.begin + 1;
      }
    });
    return marks;
  };
  for (std::size_t count = 0; count < 3000; count = 2 * count + 1) {
    const std::vector<std::size_t> alone = ranges(1, count, 5000);
    CHECK(std::count(alone.begin(), alone.end(), 0) == 0);
    CHECK(ranges(2, count, 5000) == alone);
    CHECK(ranges(7, count, 5000) == alone);
  }
}

TEST_CASE("tasks run side by side, each with scratch of its own on the rank's ledger") {
  const PoolSize chosen(3);
  std::vector<std::byte*> scratch(3);
  std::vector<std::size_t> charged(3);
  const std::size_t before = memory_usage().live.buffers;
  REQUIRE(all_at_once(3, [&](detail::PoolTask task) {
    scratch[task.index] = task.memory;
    charged[task.index] = memory_usage().live.buffers - before;
  }));
  std::sort(scratch.begin(), scratch.end());
  CHECK(std::min(scratch[1] - scratch[0], scratch[2] - scratch[1]) >= 1000);
  CHECK(charged == std::vector<std::size_t>(3, 3072));
  CHECK(memory_usage().live.buffers == before);
}

TEST_CASE("small work, and work inside a task, stay on their thread") {
  const PoolSize chosen(2);
  std::atomic<int> strays = 0;
  const auto count_strays = [&](std::size_t cost) {
    const auto home = std::this_thread::get_id();
    detail::parallel_for({.tasks = 8, .cost = cost}, [&](detail::PoolTask) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      strays += std::this_thread::get_id() == home ? 0 : 1;
    });
  };
  count_strays(1000);
  REQUIRE(all_at_once(2, [&](detail::PoolTask) { count_strays(costly); }));
  CHECK(strays == 0);
}

TEST_CASE("the caller gets the error of the first task that fails, and the pool lives on") {
  const PoolSize chosen(4);
  const auto failing = [](detail::PoolTask task) {
    if (task.index != 0) {
      detail::fail("task ", task.index);
    }
  };
  CHECK_THROWS_WITH(all_at_once(4, failing), "task 1");
  CHECK(all_at_once(4, [](detail::PoolTask) {}));
  CHECK_THROWS_WITH(set_num_threads(5000), contains("at most 1024 threads"));
}

TEST_CASE("a dry run takes the scratch of every thread, and runs no task") {
  const PoolSize chosen(5);
  const detail::Override dry(detail::context().dry_run, true);
  reset_peak_memory();
  detail::parallel_for({.tasks = 9, .cost = costly, .scratch_bytes = 4096},
                       [](detail::PoolTask) { detail::fail("a task ran"); });
  CHECK(memory_usage().highest.buffers - memory_usage().live.buffers == 20480);
}

TEST_CASE("the quota is the least of the cgroup's and its ancestors', in either version") {
  const TempFolder root;
  root.write("proc/self/cgroup", "0::/jobs/mine\n");
  root.write("sys/fs/cgroup/jobs/mine/cpu.max", "max 100000\n");
  CHECK(detail::core_quota(root.path()) > 1024);
  root.write("sys/fs/cgroup/cpu.max", "850000 100000\n");
  CHECK(detail::core_quota(root.path()) == 8);
  root.write("sys/fs/cgroup/jobs/cpu.max", "50000 100000\n");
  CHECK(detail::core_quota(root.path()) == 1);

  root.write("proc/self/cgroup", "3:cpuset:/\n2:cpu,cpuacct:/box\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/cpu/box/cpu.cfs_quota_us", "300000\n");
  root.write("sys/fs/cgroup/cpu/box/cpu.cfs_period_us", "100000\n");
  CHECK(detail::core_quota(root.path()) == 3);
}

}  // namespace pool_test
