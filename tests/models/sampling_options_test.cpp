#include <cmath>

#include "lockstep/models/sampling.hpp"
#include "models/small_models.hpp"
#include "support/catch.hpp"

namespace lockstep::testing::sampling_options {

using Ids = std::vector<std::int32_t>;

TEST_CASE("top-p draws from the fewest likeliest tokens whose chances reach it") {
  const std::vector<double> logits{std::log(0.2), std::log(0.5), std::log(0.3)};
  const auto drawn = [&](double top_p, double chance) {
    return detail::draw_token(logits, {.top_p = top_p}, chance);
  };
  // At 0.7 the tokens 1 and 2 are left, and share the chances 5 to 3.
  CHECK(Ids{drawn(0.7, 0.62), drawn(0.7, 0.63), drawn(0.7, 0.999), drawn(0.4, 0.999),
            drawn(0.9, 0.999)} == Ids{1, 2, 2, 1, 0});
}

TEST_CASE("a prompt cache changes no token, whether or not the next prompt continues it") {
  const auto model = small_model(GENERATE(0, 1), 0.5);
  PromptCache cache;
  Ids text{1, 2, 3};
  for (std::size_t turn = 0; turn < 4; ++turn) {
    const Ids made = generate(*model, text, {.tokens = 4, .seed = turn, .cache = &cache});
    CHECK(made == generate(*model, text, {.tokens = 4, .seed = turn}));
    CHECK(cache.ids.size() == text.size() + 3);
    CHECK(generate(*model, text, {.seed = turn, .stop_tokens = {99, made[0]}}).empty());
    text.insert(text.end(), made.begin(), made.end());
    text[0] += turn == 1 ? 1 : 0;
    text[text.size() - 3] = turn == 2 ? 0 : text[text.size() - 3];  // Only the start is the same.
  }
}

}  // namespace lockstep::testing::sampling_options
