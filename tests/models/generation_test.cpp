#include <algorithm>
#include <set>

#include "lockstep/models/sampling.hpp"
#include "lockstep/nn/adapters.hpp"
#include "lockstep/nn/matmul.hpp"
#include "lockstep/nn/quantize.hpp"
#include "models/small_models.hpp"
#include "support/catch.hpp"

namespace lockstep::testing::generation {

using Ids = std::vector<std::int32_t>;

/// Three families with a prefix of 12 tokens each. Some are equal, and some too long for the model.
std::vector<Ids> related_prompts() {
  std::vector<Ids> prompts;
  for (std::size_t index = 0; index < 20; ++index) {
    Ids prompt = random_ids(1, 12, 11, index % 3).to_vector<std::int32_t>();
    const Ids own = random_ids(1, 1 + index * index % 37, 11, 9 + index).to_vector<std::int32_t>();
    prompt.insert(prompt.end(), own.begin(), index % 7 == 0 ? own.begin() : own.end());
    prompts.push_back(prompt);
  }
  prompts.push_back(prompts[4]);
  return prompts;
}

/// An MLP that keeps every token that it is given.
struct Witness : Module {
  Tensor forward(const Tensor& x) override {
    const Numbers all = x.to_vector();
    for (auto row = all.begin(); row != all.end(); row += 6) {
      seen.emplace(row, row + 6);
      ++tokens;
    }
    return x;
  }

  std::set<Numbers> seen;
  std::size_t tokens = 0;
};

struct Watched {
  explicit Watched(LlamaConfig config, std::size_t positions = 40) {
    config.positions = positions;
    DecoderParts parts = detail::parts_of(config);
    parts.mlp = {[this](std::size_t /*layer*/) { return last = std::make_shared<Witness>(); }};
    parts.init_deviation = 0.5;
    model = std::make_unique<LanguageModel>(parts);
  }

  std::shared_ptr<Witness> last;
  std::unique_ptr<LanguageModel> model;
};

TEST_CASE("decoding from the cache gives the bits of the whole forward pass") {
  const int kind = GENERATE(range(0, 6));
  CAPTURE(kind);
  LlamaConfig config = kind == 1 ? small_gemma : small_llama;
  config.width = 44;
  config.inner = 410;  // Two blocks of a GEMM's depth.
  config.positions = 80;
  const GPT2Config gpt2{
      .vocabulary = 11, .positions = 80, .width = 44, .layers = 1, .heads = 2, .inner = 410};
  const std::unique_ptr<LanguageModel> model =
      kind == 0 ? std::unique_ptr<LanguageModel>(scrambled<GPT2>(gpt2)) : scrambled<Llama>(config);
  model->to(DType::float32);
  if (kind == 2) {
    set_matmul(*model, Matmul::int16);
  } else if (kind > 2) {
    add_adapters(*model, {.rank = 3});
    for (const Parameter& parameter : model->parameters()) {
      if (!parameter.frozen()) {
        parameter.assign(noise(parameter.shape(), 1).copy(DType::float32));
      }
    }
    quantize_frozen(*model, kind == 3 ? BaseType::f32 : kind == 4 ? BaseType::bf16 : BaseType::q8);
  }
  const Tensor ids = random_ids(GENERATE(1U, 2U), 80, 11);
  const Tensor expected = (*model)(ids);
  KeyValueCache cache;
  for (const std::size_t end : {1U, 2U, 7U, 8U, 78U, 79U, 80U}) {
    CHECK(model->next_logits(slice(ids, 1, cache.size(), end), cache).to_vector() ==
          slice(expected, 1, end - 1, end).to_vector());
  }
}

TEST_CASE("a batch computes the bits of its prompts alone, whatever its limits") {
  const Watched watched(GENERATE(small_llama, small_gemma));
  const std::vector<Ids> prompts = related_prompts();
  const SamplingOptions options{.tokens = 20, .temperature = 2, .seed = 5, .stop_token = 3};
  std::vector<Ids> alone;
  alone.reserve(prompts.size());
  for (const Ids& prompt : prompts) {
    alone.push_back(generate(*watched.model, prompt, options));
  }
  CHECK(std::set(alone.begin(), alone.end()).size() > 10);
  const std::set<Numbers> states = std::exchange(watched.last->seen, {});
  for (const BatchOptions& batching :
       {BatchOptions{}, BatchOptions{.sequences = 3}, BatchOptions{.cache_tokens = 100},
        BatchOptions{.cache_tokens = 0}}) {
    CHECK(generate_batch(*watched.model, prompts, options, batching) == alone);
    CHECK((std::exchange(watched.last->seen, {}) == states));
  }
}

TEST_CASE("a batch reads a shared prefix once, even one that takes several passes") {
  const Watched watched(small_llama, 700);
  std::vector<Ids> prompts(6, random_ids(1, 600, 11).to_vector<std::int32_t>());
  for (std::size_t index = 0; index < prompts.size(); ++index) {
    prompts[index].push_back(static_cast<std::int32_t>(index % 2));
    prompts[index].push_back(static_cast<std::int32_t>(index));
  }
  const std::vector<Ids> answers =
      generate_batch(*watched.model, prompts, {.tokens = 3}, {.sequences = GENERATE(1U, 4U)});
  CHECK(watched.last->tokens == 600 + 2 + 6 + 6 * 2);
  CHECK(answers[5] == generate(*watched.model, prompts[5], {.tokens = 3}));
}

TEST_CASE("a prompt starts as soon as an answer ends") {
  const auto model = small_model(1);
  const std::vector<Ids> prompts{{1}, {2}, {3}, {4}};
  std::vector<std::size_t> answered;
  BatchOptions batching{
      .sequences = 2,
      .is_complete = [](std::size_t prompt, std::span<const std::int32_t>) { return prompt > 0; },
      .on_progress = [&](std::size_t done) { answered.push_back(done); }};
  CHECK(generate_batch(*model, prompts, {.tokens = 4}, batching)[0].size() == 4);
  CHECK(answered == std::vector<std::size_t>{1, 2, 3, 4});
  batching.should_stop = [] { return true; };
  CHECK(generate_batch(*model, prompts, {}, batching).empty());
}

TEST_CASE("sequences that outgrow the cache wait, and are read again") {
  const Watched watched(small_llama, 200);
  const std::vector<Ids> prompts{{1}, {2}, {3}, {4}};
  const auto answers = generate_batch(*watched.model, prompts, {.tokens = 60});
  CHECK(std::exchange(watched.last->tokens, 0) == 240);
  CHECK(generate_batch(*watched.model, prompts, {.tokens = 60}, {.cache_tokens = 100}) == answers);
  CHECK(watched.last->tokens > 240);
}

TEST_CASE("generate_batch names what is wrong") {
  const auto model = small_model(0);
  const std::vector<Ids> prompts{{1}, {2}, {}};
  const auto two = std::span(prompts).first(2);
  CHECK_THROWS_WITH(generate_batch(*model, prompts), contains("prompt 2 needs"));
  CHECK_THROWS_WITH(generate_batch(*model, two, {}, {.sequences = 0}), contains("sequences is 0"));
  CHECK_THROWS_WITH(generate_batch(*model, two, {.on_token = [](std::int32_t) {}}),
                    contains("on_token"));
  CHECK(generate_batch(*model, two.first(0)).empty());
}

}  // namespace lockstep::testing::generation
