// Packed rows whose documents share prefixes, and the last block's skipping of uncounted tokens.

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "lockstep/data/packing.hpp"
#include "lockstep/lockstep.hpp"
#include "models/small_models.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing::shared_prefix_test {

using Ids = std::vector<std::int32_t>;

/// The positions of a random tree, in which a branch has about `run` tokens.
Ids random_tree(std::size_t tokens, std::size_t run, std::uint64_t seed) {
  const Random random(seed);
  Ids positions{0};
  while (positions.size() < tokens) {
    const auto next = static_cast<std::size_t>(positions.back()) + 1;
    const std::size_t draw = 2 * positions.size();
    positions.push_back(static_cast<std::int32_t>(
        random.below(run, draw) == 0 ? random.below(next, draw + 1) : next));
  }
  return positions;
}

/// [tokens, tokens]: 0 where a query may see a key, and otherwise far below any score.
Tensor ancestor_mask(const Ids& positions, std::size_t window) {
  const std::size_t tokens = positions.size();
  Numbers mask(tokens * tokens, -1e300);
  for (std::size_t query = 0; query < tokens; ++query) {
    std::size_t seen = 0;
    for (std::size_t key = query + 1; key-- > 0 && (window == 0 || seen < window);) {
      if (positions[key] + static_cast<std::int32_t>(seen) == positions[query]) {
        mask[query * tokens + key] = 0;
        ++seen;
      }
    }
  }
  return doubles({tokens, tokens}, mask);
}

/// Four query heads and two key heads, of width 3.
struct Operands {
  explicit Operands(std::size_t tokens)
      : all{Parameter(noise({1, tokens, 12}, 1)), Parameter(noise({1, tokens, 6}, 2)),
            Parameter(noise({1, tokens, 6}, 3))} {}

  /// The gradients of a random sum of `output`, and then `output` itself.
  Numbers results(const Tensor& output) const {
    sum(output * noise(output.shape(), 4)).backward();
    Numbers numbers = take_gradients(all);
    const Numbers values = output.to_vector();
    numbers.insert(numbers.end(), values.begin(), values.end());
    return numbers;
  }

  std::vector<Parameter> all;
};

double distance(const Numbers& left, const Numbers& right) {
  return gap(doubles({left.size()}, left), doubles({right.size()}, right));
}

TEST_CASE("a token of a tree attends to its ancestors, within its window") {
  const auto [tokens, run] =
      GENERATE(table<std::size_t, std::size_t>({{9, 2}, {90, 3}, {150, 40}, {420, 150}}));
  const std::size_t window = GENERATE(0U, 1U, 7U);
  CAPTURE(tokens, window);
  Ids positions = random_tree(tokens, run, tokens + window);
  if (tokens > 400) {  // One path is longer than the keys that backward takes at a time.
    std::iota(positions.begin(), positions.begin() + 300, 0);
    std::iota(positions.begin() + 300, positions.end(), 270);
  }
  const Operands x(tokens);
  const auto by_head = [](const Tensor& rows, std::size_t group) {
    return permute(reshape(rows, {rows.size(1), 2, group, 3}), {1, 2, 0, 3});
  };
  const Tensor scores = matmul(by_head(x.all[0], 2), transpose(by_head(x.all[1], 1))) * 0.4;
  const Tensor mixed =
      matmul(softmax(scores + ancestor_mask(positions, window)), by_head(x.all[2], 1));
  const Numbers expected = x.results(reshape(permute(mixed, {2, 0, 1, 3}), {1, tokens, 12}));

  const TokenPlaces places(integers({1, tokens}, positions));
  const AttentionOptions options{.heads = 4, .key_value_heads = 2, .scale = 0.4};
  CHECK(distance(x.results(places.attend(x.all[0], x.all[1], x.all[2], options, window)),
                 expected) < 1e-11);
  const Tensor joined = lockstep::concat({x.all[0], x.all[1], x.all[2]}, 2);
  CHECK(distance(x.results(places.attend(joined, options, window)), expected) < 1e-11);
}

TEST_CASE("the bits of attention over a tree do not depend on the threads") {
  constexpr std::size_t tokens = 500;
  const std::size_t run = GENERATE(10U, 200U);
  const std::size_t window = GENERATE(0U, 70U);
  const TokenPlaces places(integers({1, tokens}, random_tree(tokens, run, 1)));
  const Operands x(tokens);
  const auto bits_at = [&](std::size_t threads) {
    const detail::Override chosen(detail::context().threads, threads);
    manual_seed(1);
    return bits_of(x.results(places.attend(
        x.all[0], x.all[1], x.all[2], {.heads = 4, .key_value_heads = 2, .dropout = 0.2}, window)));
  };
  const Bits alone = bits_at(1);
  for (const std::size_t threads : {2, 3, 7}) {
    CHECK((bits_at(threads) == alone));
  }
}

TEST_CASE("operands that do not fit a tree are refused") {
  const TokenPlaces places(integers({1, 3}, {0, 1, 1}));
  const Tensor x = noise({1, 3, 4}, 0);
  const Tensor shorter = noise({1, 2, 4}, 0);
  CHECK_THROWS_WITH(places.attend(shorter, x, x, {}), contains("has 3 queries and 3 keys"));
  CHECK_THROWS_WITH(places.attend(x, shorter, shorter, {}), contains("[1, 2, 4]"));
  CHECK_THROWS_WITH(places.attend(x, x, noise({1, 3, 2}, 0), {}), contains("[1, 3, 2]"));
}

/// Each begins with a part of an earlier one. About one token in `spacing` counts, and the last.
Examples related_examples(std::size_t count, std::size_t spacing, std::uint64_t seed) {
  Examples::Builder builder;
  std::vector<Ids> made{{}};
  for (std::size_t number = 0; number < count; ++number) {
    const Random random = Random(seed).fork(number);
    Example example{made[random.below(made.size(), 0)]};
    example.ids.resize(random.below(example.ids.size() + 1, 1));
    for (const std::size_t length = 2 + random.below(38, 2); example.ids.size() < length;) {
      example.ids.push_back(static_cast<std::int32_t>(random.below(11, 3 + example.ids.size())));
    }
    for (std::size_t token = 0; token < example.ids.size(); ++token) {
      example.trained.push_back(random.below(spacing, 50 + token) == 0 ? 1 : 0);
    }
    example.trained.back() = 1;
    builder.add(example);
    made.push_back(example.ids);
  }
  return std::move(builder).finish();
}

TEST_CASE("a row that shares prefixes gives the loss and gradients of its examples read alone") {
  const auto model = small_model(GENERATE(0, 1, 2));
  std::size_t saved = 0;
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    CAPTURE(seed);
    const Examples examples = related_examples(8, seed < 2 ? 2 : 9, seed);
    const auto counted = static_cast<double>(examples.total().targets);
    Tensor expected = doubles({}, {0});
    model->recompute_blocks(false);
    for (std::size_t index = 0; index < examples.size(); ++index) {
      const auto [ids, trained] = examples[index];
      Ids targets(ids.size(), ignored_index);
      for (std::size_t token = 1; token < ids.size(); ++token) {
        targets[token - 1] = trained[token] != 0 ? ids[token] : ignored_index;
      }
      const Shape shape{1, ids.size()};
      const Tensor mean = cross_entropy((*model)(integers(shape, ids)), integers(shape, targets));
      expected = expected + mean * (static_cast<double>(examples.size_of(index).targets) / counted);
    }
    expected.backward();
    const Numbers gradients = take_gradients(model->parameters());

    model->recompute_blocks(seed % 2 == 0);
    const PackedRow row = ExampleSampler(examples, {}).pack(0, {0, 8});
    const Shape shape{1, row.inputs.size()};
    const Tensor loss = model->loss(integers(shape, row.inputs), integers(shape, row.targets),
                                    integers(shape, row.positions));
    loss.backward();
    CHECK(gap(loss, expected) < 1e-11);
    CHECK(distance(take_gradients(model->parameters()), gradients) < 1e-10);
    saved += examples.total().inputs - row.inputs.size();
  }
  CHECK(saved > 100);
}

const Ids two_trees{0, 1, 2, 3, 4, 2, 3, 0, 0, 1, 1, 2, 3, 4, 5, 4};
constexpr std::int32_t none = ignored_index;
const Ids few_targets{none, none, none, 1, 2, none, 3, 4, none, 5, none, none, none, 6, none, 7};

TEST_CASE("the gradients of rows with shared prefixes and dropout are the loss's slopes") {
  const auto model = small_model(GENERATE(0, 1, 2), 0.2);
  CHECK(slope_error(model->parameters(), [&] {
          manual_seed(3);
          return model->loss(random_ids(2, 8, 11), integers({2, 8}, few_targets),
                             integers({2, 8}, two_trees));
        }) < slope_tolerance);
}

TEST_CASE("a target's log-probability does not depend on which others count") {
  const auto model = small_model(GENERATE(0, 1, 2));
  model->split(TensorParallel(GENERATE(1U, 2U)));
  const auto log_probs = [&](const Ids& targets) {
    return model->log_probs(random_ids(2, 8, 11), integers({2, 8}, targets),
                            integers({2, 8}, two_trees));
  };
  Ids all = few_targets;
  std::replace(all.begin(), all.end(), none, 0);
  Numbers expected = log_probs(all).to_vector();
  for (std::size_t token = 0; token < all.size(); ++token) {
    expected[token] = few_targets[token] == none ? 0 : expected[token];
  }
  CHECK(distance(log_probs(few_targets).to_vector(), expected) < 1e-12);
  CHECK(log_probs(Ids(16, none)).to_vector() == Numbers(16, 0));
}

/// Adds nothing, and notes how many tokens it was given.
struct CountingMlp : Module {
  explicit CountingMlp(std::vector<std::size_t>& counts) : seen(counts) {}

  Tensor forward(const Tensor& x) override {
    seen.push_back(x.size(0) * x.size(1));
    return x * 0.0;
  }

  std::vector<std::size_t>& seen;
};

TEST_CASE("only the last block skips uncounted tokens, and only if the parts allow it") {
  DecoderParts parts = detail::parts_of(small_llama);
  std::vector<std::size_t> seen;
  parts.mlp = {[&](std::size_t /*layer*/) { return std::make_shared<CountingMlp>(seen); }};
  const auto run = [&] {
    seen.clear();
    LanguageModel(parts).loss(random_ids(2, 8, 11), integers({2, 8}, few_targets),
                              integers({2, 8}, two_trees));
    return seen;
  };
  CHECK(run() == std::vector<std::size_t>{16, 7});
  parts.skips_uncounted = false;
  CHECK(run() == std::vector<std::size_t>{16, 16});
}

TEST_CASE("pipeline stages that disagree on which packed tokens count get an error") {
  const bool in_step = GENERATE(true, false);
  const auto run = [in_step](auto& comm) {
    Llama model(LlamaConfig{.vocabulary = 20, .width = 8, .layers = 1, .heads = 2, .inner = 8});
    const ZeroOptimizer<AdamW, 1> optimizer(model, Mesh(comm, {.pipeline = 3}));
    std::vector<std::int32_t> targets(4, ignored_index);
    targets[comm.rank() == 2 ? 3 : 1] = 5;
    const auto loss = [&](const MicroBatch& /*part*/) {
      const Tensor positions({1, 4}, std::vector<std::int32_t>{0, 1, 0, 1});
      return model.loss(positions, Tensor({1, 4}, targets), positions);
    };
    return in_step ? accumulate(model, split_batch(1, 1), loss) : loss({}).item();
  };
  CHECK_THROWS_WITH(launch(3, run), contains("the same positions and targets on every stage"));
}

}  // namespace lockstep::testing::shared_prefix_test
