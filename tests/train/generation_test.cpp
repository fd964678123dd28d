#include <vector>

#include "lockstep/comm/threads.hpp"
#include "lockstep/dist/sharded_model.hpp"
#include "lockstep/models/llama.hpp"
#include "lockstep/parallel/tensor_parallel.hpp"
#include "lockstep/train/inference.hpp"
#include "support/catch.hpp"

namespace sharded_generation {

using namespace lockstep;
using Answers = std::vector<std::vector<std::int32_t>>;

TEST_CASE("ranks that divide a batch all get one thread's answers, in any layout") {
  const LlamaConfig config{.vocabulary = 9,
                           .positions = 8,
                           .width = 4,
                           .layers = 2,
                           .heads = 2,
                           .key_value_heads = 2,
                           .inner = 6,
                           .init_deviation = 0.5};
  const Answers prompts{{1, 2, 3}, {4}, {1, 2}, {7, 7, 7, 7}, {1, 2, 5}, {0, 8}, {6}};
  const SamplingOptions options{.tokens = 9, .temperature = 2, .stop_token = 2};
  const auto answers_on = [&](int world, int stage, const MeshShape& shape, std::size_t count) {
    std::vector<Answers> answers(static_cast<std::size_t>(world));
    launch(world, [&](auto& comm) {
      manual_seed(1);
      Llama model(config);
      Mesh mesh(comm, shape);
      model.split(tensor_parallel(mesh.tensor, 2));
      const ShardedModel sharded = shard(model, mesh, {.stage = stage});
      answers[static_cast<std::size_t>(comm.rank())] =
          generate_batch(model, comm, std::span(prompts).first(count), options, {.sequences = 2});
    });
    return answers;
  };
  const Answers expected = answers_on(1, 0, {}, 7)[0];
  CHECK(expected[0] != expected[1]);
  CHECK(answers_on(2, 0, {}, 7) == std::vector(2, expected));
  CHECK(answers_on(3, 3, {}, 7) == std::vector(3, expected));
  CHECK(answers_on(3, 3, {}, 2) == std::vector(3, Answers{expected[0], expected[1]}));
  CHECK(answers_on(4, 3, {.pipeline = 2}, 7) == std::vector(4, expected));
  CHECK(answers_on(4, 1, {.tensor = 2}, 7) == std::vector(4, expected));
}

}  // namespace sharded_generation
