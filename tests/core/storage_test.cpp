#include "lockstep/core/storage.hpp"

#include <cstring>

#include "lockstep/core/random.hpp"
#include "lockstep/core/worker.hpp"
#include "support/catch.hpp"

using namespace lockstep;

TEST_CASE("storage is charged to the ledger only while it is resident") {
  reset_peak_memory();
  const std::size_t bytes = GENERATE(0, 80, 5000, 3000000);
  const auto lifetime = GENERATE(detail::Lifetime::step, detail::Lifetime::lasting);
  detail::Storage storage(bytes, detail::Category::grads, lifetime);
  CHECK(memory_usage().live.grads == 0);
  std::memset(storage.acquire(), 1, bytes);
  CHECK(memory_usage().live.grads == bytes);
  storage.release();
  CHECK(memory_usage().live.grads == 0);
  CHECK(memory_usage().highest.grads == bytes);
}

TEST_CASE("an arena never overlaps blocks and is whole again once all are returned") {
  const std::size_t size = std::size_t{8} << 20U;
  detail::Arena arena(size);
  const Random random(3);
  std::vector<std::span<std::byte>> blocks;
  for (std::uint64_t turn = 0; turn < 2000 || !blocks.empty(); ++turn) {
    if (turn < 2000 && (blocks.empty() || random.below(2, 3 * turn) == 0)) {
      const std::size_t bytes = 1 + random.below(9000, 3 * turn + 1);
      blocks.emplace_back(arena.allocate(bytes), bytes);
      std::memset(blocks.back().data(), static_cast<int>(bytes % 251), bytes);
    } else {
      std::swap(blocks[random.below(blocks.size(), 3 * turn + 2)], blocks.back());
      const auto block = blocks.back();
      const auto mark = static_cast<std::byte>(block.size() % 251);
      REQUIRE(std::count(block.begin(), block.end(), mark) == std::ssize(block));
      arena.deallocate(block.data(), block.size());
      blocks.pop_back();
    }
  }
  CHECK(arena.allocate(size) != nullptr);
  CHECK(arena.allocate(1) == nullptr);
}

TEST_CASE("a worker runs tasks in order on its rank's ledger and passes on their errors") {
  reset_peak_memory();
  detail::Worker worker(detail::Lane::disk);
  std::vector<int> order;
  worker.submit([&] { order.push_back(1); });
  auto last = worker.submit([&] {
    const detail::Scratch<float> scratch(100);
    order.push_back(2);
    detail::fail("task ", 2, " failed");
  });
  CHECK_THROWS_WITH(last.get(), "task 2 failed");
  CHECK(order == std::vector{1, 2});
  CHECK(memory_usage().highest.buffers == 400);
}
