#include <sys/mman.h>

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
  detail::Arena arena;
  const Random random(3);
  std::vector<std::span<std::byte>> blocks;
  for (std::uint64_t turn = 0; turn < 2000 || !blocks.empty(); ++turn) {
    if (turn < 2000 && (blocks.empty() || random.below(2, 3 * turn) == 0)) {
      const std::size_t bytes = 1 + random.below(turn % 100 == 0 ? 900'000 : 9000, 3 * turn + 1);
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
  const std::size_t mapped = arena.mapped();
  arena.allocate(detail::huge_page);
  CHECK(arena.mapped() == mapped);
}

TEST_CASE("an arena maps only what it uses, and gives back the pages of a gap too small to use") {
  constexpr std::size_t mebibyte = std::size_t{1} << 20U;
  detail::Arena arena;
  std::byte* const hole = arena.allocate(20 * mebibyte);
  std::memset(hole, 1, 20 * mebibyte);
  std::byte* const kept = arena.allocate(100);
  std::memset(kept, 2, 100);
  CHECK(arena.mapped() == 22 * mebibyte);

  arena.deallocate(hole, 20 * mebibyte);
  arena.allocate(24 * mebibyte);
  CHECK(arena.resident() <= 28 * mebibyte);
  std::vector<unsigned char> pages(20 * mebibyte / static_cast<std::size_t>(getpagesize()));
  REQUIRE(mincore(hole, 20 * mebibyte, pages.data()) == 0);
  CHECK(std::count(pages.begin(), pages.end(), 0) >= std::ssize(pages) * 9 / 10);
  CHECK(std::count(kept, kept + 100, std::byte{2}) == 100);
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
