// How a model is cut into stages, and what each stage holds, runs and sends.

#include <functional>
#include <optional>
#include <utility>

#include "lockstep/models/sampling.hpp"
#include "lockstep/parallel/detail/messages.hpp"
#include "lockstep/parallel/detail/partition.hpp"
#include "lockstep/parallel/tensor_parallel.hpp"

#include "dist/programs.hpp"

namespace lockstep::testing::pipelines {

TEST_CASE("stages are cut so that the slowest is as quick as it can be") {
  using Runs = std::vector<Range>;
  CHECK(detail::balanced_runs({0, 1, 1, 1, 1, 4}, 2) == Runs{{0, 5}, {5, 6}});
  CHECK(detail::balanced_runs({5, 1, 1, 1, 1}, 3) == Runs{{0, 1}, {1, 3}, {3, 5}});
  CHECK(detail::balanced_runs({0, 0}, 2) == Runs{{0, 1}, {1, 2}});
}

TEST_CASE("a stage holds only its own layers, and runs one forward and one backward in turn") {
  struct Logging : Module {
    explicit Logging(std::string& to) : log(to) {}
    Tensor forward(const Tensor& x) override {
      log += 'F';
      return record(x * scale, {x, scale}, [this](const Tensor& gradient, Gradients& inputs) {
        log += 'B';
        inputs.add(0, gradient);
        inputs.none(1);
      });
    }
    std::string& log;
    Parameter& scale = add_parameter("scale", Parameter({4}, Init::constant(1)));
  };
  const Overlap overlap = GENERATE(Overlap::off, Overlap::on);
  const auto seen = results_of(3, [&](TestComm& comm) {
    std::string log;
    Sequential model;
    for (int layer = 0; layer < 3; ++layer) {
      model.add<Logging>(log);
    }
    const ShardedModel sharded =
        shard(model, Mesh(comm, {.pipeline = 3}), {.stage = 0, .options = {.overlap = overlap}});
    accumulate(model, split_batch(6, 1),
               [&](const MicroBatch&) { return sum(model(Tensor::zeros({4}))); });
    return log + std::to_string(memory_usage().live.params);
  });
  const std::vector<std::string> plain{"FFFBFBFBFBBB16", "FFBFBFBFBFBB16", "FBFBFBFBFBFB16"};
  const std::vector<std::string> ahead{"FFFFFBFBBBBB16", "FFFBFBFBFBBB16", "FBFBFBFBFBFB16"};
  CHECK(seen == (overlap == Overlap::on ? ahead : plain));
}

TEST_CASE("a pipelined model generates as one thread does, and is whole again afterwards") {
  const auto program = [](TestComm* comm) {
    manual_seed(1);
    GPT2 model(dropping_gpt);
    model.eval();
    std::optional<ShardedModel> sharded;
    if (comm != nullptr) {
      sharded.emplace(model, Mesh(*comm, {.pipeline = comm->size()}));
    }
    const auto tokens = generate(model, std::vector<std::int32_t>{1, 2}, {.tokens = 9});
    sharded.reset();
    return bits_of(
        joined(Numbers(tokens.begin(), tokens.end()), model(integers({1, 2}, {3, 4})).to_vector()));
  };
  CHECK(results_of(4, [&](TestComm& comm) { return program(&comm); }) ==
        std::vector(4, program(nullptr)));
}

TEST_CASE("a tied embedding's gradient never crosses the pipeline, and keeps its bits") {
  const auto program = [](TestComm* comm, std::size_t vocabulary) {
    manual_seed(2);
    GPT2Config config = dropping_gpt;
    config.vocabulary = vocabulary;
    GPT2 model(config);
    std::optional<ShardedModel> sharded;
    if (comm != nullptr) {
      sharded.emplace(model, Mesh(*comm, {.pipeline = 3}), Sharding{.stage = 3});
    }
    const auto sent = [&] { return comm != nullptr ? static_cast<double>(comm->bytes_sent()) : 0; };
    SGD optimizer(model, {.lr = 0.1});
    const double before = sent();
    accumulate(model, split_batch(4, 1), [&](const MicroBatch& part) {
      // Only the last stage need know the targets, and the loss may be changed, or left unused.
      const int target = comm == nullptr || comm->rank() == 2 ? 7 : 0;
      const Tensor loss = model.loss(integers({1, 3}, {1, 7, static_cast<int>(part.begin)}),
                                     integers({1, 3}, {target, ignored_index, 2}));
      return part.begin == 1 ? loss.detach() : loss * loss * 0.3;
    });
    const double in_passes = sent() - before;
    optimizer.step();
    return joined(weights_of(model.parameters(), optimizer), {in_passes});
  };
  Numbers traffic;
  for (const std::size_t vocabulary : {19U, 50'000U}) {  // The larger is first lent in windows.
    Numbers seen = results_of(3, [&](TestComm& comm) { return program(&comm, vocabulary); })[2];
    traffic.push_back(std::exchange(seen.back(), 0));
    CHECK(bits_of(seen) == bits_of(program(nullptr, vocabulary)));
  }
  CHECK(traffic[0] == traffic[1]);
}

TEST_CASE("what cannot be pipelined is refused by name") {
  const auto refusal = [](int stages, const std::function<std::unique_ptr<Module>()>& make) {
    return outcome_of(stages, [&](TestComm& comm) {
      const std::unique_ptr<Module> model = make();
      const ShardedModel sharded = shard(*model, Mesh(comm, {.pipeline = stages}));
      regression_loss(*model, 0, {0, 2}).backward();
    });
  };
  check_all_failed(refusal(2, [] { return std::make_unique<Linear>(3, 2); }), {"a Sequential"});
  check_all_failed(refusal(4, make_model<Perceptron>), {"4 stages", "the model has 3"});
  check_all_failed(refusal(2, make_model<Perceptron>), {"through accumulate"});
}

TEST_CASE("a split model is refused on other ranks than the mesh that split it") {
  const auto split_then = [](bool over_data,
                             const std::function<void(GPT2&, Mesh<TestBackend>&)>& use) {
    return outcome_of(4, [&](TestComm& comm) {
      Mesh mesh(comm, {.tensor = 2});
      GPT2 model(dropping_gpt);
      model.split(tensor_parallel(over_data ? mesh.data : mesh.tensor));
      use(model, mesh);
    });
  };
  check_all_failed(
      split_then(false, [](GPT2& model,
                           auto& mesh) { const ShardedModel sharded = shard(model, mesh.data); }),
      {"split over 2 tensor ranks"});
  check_all_failed(
      split_then(true,
                 [](GPT2& model, auto& mesh) { const ShardedModel sharded = shard(model, mesh); }),
      {"with 2 others"});
  check_all_failed(split_then(false, [](GPT2& model, auto&) { SGD(model).step(); }),
                   {"but not sharded"});
}

}  // namespace lockstep::testing::pipelines
