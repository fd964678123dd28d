#include "lockstep/models/sampling.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "models/small_models.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing {
namespace {

using Ids = std::vector<std::int32_t>;

/// The likeliest token after the last `window` of `text`, from a full forward pass.
std::int32_t likeliest(LanguageModel& model, const Ids& text, std::size_t window) {
  const Tensor ids = slice(integers({1, text.size()}, text), 1, text.size() - window, text.size());
  return static_cast<std::int32_t>(argmax(model(ids)).to_vector().back());
}

TEST_CASE("cached decoding equals the full forward pass, in pieces of any length") {
  const auto model = small_model(GENERATE(0, 1, 2));
  const Tensor ids = random_ids(3, 40, 11);
  const Tensor expected = (*model)(ids);
  KeyValueCache cache;
  for (const std::size_t end : {1U, 2U, 7U, 8U, 30U, 31U, 40U}) {
    const Tensor logits = model->next_logits(slice(ids, 1, cache.size(), end), cache);
    CHECK(gap(logits, flatten(slice(expected, 1, end - 1, end), 1)) < 1e-12);
    CHECK_FALSE(logits.requires_grad());
  }
  CHECK_THROWS_WITH(model->next_logits(random_ids(3, 1, 11), cache), contains("41 tokens"));
}

TEST_CASE("a cache refuses another batch size, and is unharmed by the error") {
  const auto model = small_model(0);
  KeyValueCache cache;
  model->next_logits(integers({1, 2}, {1, 2}), cache);
  CHECK_THROWS_WITH(model->next_logits(integers({2, 1}, {1, 2}), cache), contains("Clear it"));
  const Tensor resumed = model->next_logits(integers({1, 1}, {3}), cache);
  cache.clear();
  CHECK(gap(resumed, model->next_logits(integers({1, 3}, {1, 2, 3}), cache)) < 1e-12);
}

TEST_CASE("greedy generation follows the likeliest tokens through a sliding window") {
  const auto model = small_model(GENERATE(0, 1), 0.5);
  const std::size_t length = GENERATE(1, 35, 100);
  Ids text = random_ids(1, length, 11).to_vector<std::int32_t>();
  const Ids made = generate(*model, text, {.tokens = 20, .temperature = 0});
  REQUIRE(made.size() == 20);
  model->eval();
  std::size_t window = std::min<std::size_t>(length, 40);
  for (const std::int32_t token : made) {
    CHECK(token == likeliest(*model, text, window));
    text.push_back(token);
    window = window == 40 ? 30 : window + 1;
  }
}

TEST_CASE("sampling follows its seed, reports each token and ends at the stop token") {
  const auto model = small_model(1);
  Ids seen;
  const Ids prompt{1, 2};
  const Ids made =
      generate(*model, prompt,
               {.tokens = 30, .temperature = 3, .seed = 1, .on_token = [&](std::int32_t token) {
                  seen.push_back(token);
                }});
  CHECK(seen == made);
  CHECK(generate(*model, prompt, {.tokens = 30, .temperature = 3, .seed = 2}) != made);
  const std::int32_t stop = made.at(10);
  CHECK(generate(*model, prompt, {.tokens = 30, .temperature = 3, .seed = 1, .stop_token = stop}) ==
        Ids(made.begin(), std::find(made.begin(), made.end(), stop)));
  CHECK(generate(*model, prompt, {.tokens = 0}).empty());
}

TEST_CASE("tokens are drawn in proportion to their tempered probabilities") {
  const Numbers logits{std::log(4.0), std::log(1.0), std::log(25.0), std::log(4.0)};
  const auto counts = [&](const SamplingOptions& options, int draws) {
    Ids drawn(logits.size());
    for (int draw = 0; draw < draws; ++draw) {
      ++drawn.at(
          static_cast<std::size_t>(detail::draw_token(logits, options, (draw + 0.5) / draws)));
    }
    return drawn;
  };
  CHECK(counts({}, 34) == Ids{4, 1, 25, 4});
  CHECK(counts({.temperature = 2, .top_k = 9}, 10) == Ids{2, 1, 5, 2});
  CHECK(counts({.top_k = 2}, 29) == Ids{4, 0, 25, 0});
  CHECK(counts({.temperature = 1e-300}, 5) == Ids{0, 0, 5, 0});
}

TEST_CASE("a NaN or an infinite top is refused wherever it is, and a tie goes to the first") {
  const double infinity = std::numeric_limits<double>::infinity();
  for (const double bad : {std::numeric_limits<double>::quiet_NaN(), infinity}) {
    for (std::size_t place = 0; place < 4; ++place) {
      Numbers logits{1, 3, 2, 4};
      logits[place] = bad;
      CHECK_THROWS_WITH(detail::draw_token(logits, {.temperature = 0}, 0), contains("not finite"));
    }
  }
  CHECK(detail::draw_token(Numbers{-infinity, 3, 2, 3}, {.temperature = 0}, 0) == 1);
}

TEST_CASE("generate names what is wrong, and gives the model its mode back") {
  const auto model = small_model(0);
  CHECK_THROWS_WITH(generate(*model, Ids{}), contains("at least one token"));
  CHECK_THROWS_WITH(generate(*model, Ids{1}, {.temperature = -1}), contains("temperature"));
  const Parameter last = model->parameters().back();
  last.assign(last * std::numeric_limits<double>::quiet_NaN());
  CHECK_THROWS_WITH(generate(*model, Ids{1}), contains("not finite"));
  CHECK(model->training());
}

}  // namespace
}  // namespace lockstep::testing
