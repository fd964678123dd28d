#include "lockstep/data/packing.hpp"

#include <algorithm>
#include <numeric>

#include "support/catch.hpp"

namespace packing_test {

using lockstep::Examples;
using lockstep::ExampleSampler;
using Ids = std::vector<std::int32_t>;

/// Example `n` is 2 to 6 copies of `n`, of which the last is trained on.
Examples numbered(std::size_t count) {
  Examples::Builder builder;
  for (std::size_t number = 0; number < count; ++number) {
    lockstep::Example example{Ids(2 + number % 5, static_cast<std::int32_t>(number))};
    example.trained.resize(example.ids.size());
    example.trained.back() = 1;
    builder.add(example);
  }
  return std::move(builder).finish();
}

TEST_CASE("a packed row has each example up to its last trained token, with its own positions") {
  Examples::Builder builder;
  builder.add({{10, 11, 12, 13, 14}, {0, 0, 1, 1, 0}});
  builder.add({{20, 21, 70'000}, {1, 0, 1}});
  const Examples examples = std::move(builder).finish();
  const ExampleSampler sampler(examples, {.shuffle = false});
  const lockstep::PackedRow row = sampler.pack(0, {0, 2});
  CHECK(row.inputs == Ids{10, 11, 12, 20, 21});
  CHECK(row.targets == Ids{-100, 12, 13, -100, 70'000});
  CHECK(row.positions == Ids{0, 1, 2, 0, 1});
  CHECK(sampler.rows(0).at(0).size.targets == 3);
  CHECK(ExampleSampler(examples.trained_on_all(), {.shuffle = false}).pack(0, {0, 2}).targets ==
        Ids{11, 12, 13, 14, 21, 70'000});
  CHECK(examples.fingerprint() != examples.trained_on_all().fingerprint());
}

TEST_CASE("a prefix appears once in a row, up to a token at which two targets count") {
  Examples::Builder builder;
  builder.add({{1, 2, 3, 4, 5}, {0, 0, 0, 0, 1}});
  builder.add({{9, 2, 3}, {0, 0, 1}});
  builder.add({{1, 2, 6, 7}, {0, 0, 0, 1}});
  builder.add({{1, 2, 3, 4, 5}, {0, 0, 0, 0, 1}});  // Its target must count a second time.
  builder.add({{1, 2, 8}, {0, 0, 1}});              // It adds a target, and no token.
  const Examples examples = std::move(builder).finish();
  const ExampleSampler sampler(examples, {.row_tokens = 9, .shuffle = false});
  const lockstep::PackedRow row = sampler.pack(0, {0, 5});
  CHECK(row.inputs == Ids{1, 2, 3, 4, 4, 6, 9, 2});
  CHECK(row.targets == Ids{-100, 8, -100, 5, 5, 7, -100, 3});
  CHECK(row.positions == Ids{0, 1, 2, 3, 3, 2, 0, 1});
  REQUIRE(sampler.rows(0).size() == 1);
  CHECK(sampler.rows(0)[0].size.inputs == 8);
  CHECK(sampler.rows(0)[0].size.targets == 5);
  CHECK(ExampleSampler(examples, {.shuffle = false, .share_prefixes = false})
            .pack(0, {0, 5})
            .positions == Ids{0, 1, 2, 3, 0, 1, 0, 1, 2, 0, 1, 2, 3, 0, 1});
}

TEST_CASE("sharing lengthens a step's longest row by at most 5%, whatever the limit on a row") {
  Examples::Builder builder;
  for (std::int32_t number = 0; number < 5; ++number) {
    lockstep::Example example{Ids(81, 7), std::vector<std::uint8_t>(81)};
    example.ids[78] = number;  // So each has 80 inputs, of which 2 are its own.
    example.trained.back() = 1;
    builder.add(example);
  }
  const Examples examples = std::move(builder).finish();
  const auto lengths = [&](std::size_t row_tokens) {
    Ids found;
    for (const auto& row : ExampleSampler(examples, {.row_tokens = row_tokens}).rows(0)) {
      found.push_back(static_cast<std::int32_t>(row.size.inputs));
    }
    return found;
  };
  CHECK(lengths(10) == Ids{84, 82});
  CHECK(lengths(159) == Ids{84, 82});
  CHECK(lengths(160) == Ids{88});
}

TEST_CASE("every epoch has each example once, in a new order, in rows within their limits") {
  const ExampleSampler sampler(numbered(23), {.batch = 7, .micro_batch = 3, .row_tokens = 8});
  REQUIRE(sampler.steps_per_epoch() == 4);
  std::vector<Ids> epochs(2);
  bool within_limits = true;
  for (std::size_t step = 0; step < 8; ++step) {
    for (const ExampleSampler::Row& row : sampler.rows(step)) {
      const Ids targets = sampler.pack(step, row.samples).targets;
      within_limits &=
          targets.size() == row.size.inputs && targets.size() <= 8 && row.samples.size() <= 3;
      std::remove_copy(targets.begin(), targets.end(), std::back_inserter(epochs[step / 4]), -100);
    }
  }
  Ids all(23);
  std::iota(all.begin(), all.end(), 0);
  CHECK(within_limits);
  CHECK(epochs[0] != epochs[1]);
  for (Ids& epoch : epochs) {
    std::sort(epoch.begin(), epoch.end());
    CHECK(epoch == all);
  }
}

TEST_CASE("held-out examples are whole, come from all over the list, and are never all of it") {
  const auto [train, held_out] = numbered(100).split(0.1);
  REQUIRE(held_out.size() == 10);
  CHECK(held_out[0].ids[0] < 50);
  CHECK(held_out[9].ids[0] >= 50);
  Ids seen;
  for (const Examples& part : {train, held_out}) {
    for (std::size_t index = 0; index < part.size(); ++index) {
      seen.push_back(part[index].ids[0]);
    }
  }
  std::sort(seen.begin(), seen.end());
  CHECK(std::unique(seen.begin(), seen.end()) - seen.begin() == 100);
  CHECK(numbered(1).split(0.9).train.size() == 1);
}

}  // namespace packing_test
