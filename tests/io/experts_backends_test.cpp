#include <functional>
#include <vector>

#include "io/runs.hpp"
#include "lockstep/comm/mesh.hpp"
#include "lockstep/nn/matmul.hpp"
#include "lockstep/optim/adafactor.hpp"
#include "lockstep/parallel/expert_parallel.hpp"
#include "lockstep/plan/plan.hpp"

namespace experts_backends_test {

using namespace lockstep;
using namespace lockstep::testing;

/// A micro-batch has six choices among eleven experts, so each leaves some out.
struct Sparse : Sequential {
  Sparse() {
    add<Linear>(3, 6);
    add<MixtureOfExperts>(ExpertOptions{.width = 6,
                                        .inner = 5,
                                        .experts = 11,
                                        .shared_inner = 3,
                                        .balance = 0.1,
                                        .init_deviation = 0.5});
    add<Dropout>(0.2);
    add<MixtureOfExperts>(ExpertOptions{
        .width = 6, .inner = 4, .experts = 4, .normalize = false, .init_deviation = 0.5});
    add<Linear>(6, 1);
  }

  Tensor loss(std::size_t step, const MicroBatch& part) {
    const Tensor x =
        noise({part.end - part.begin, 3}, 100 * step + part.begin).copy(DType::float32);
    return forward_loss(*this, x, [](const Tensor& y) { return mean(pow(y - 1, 2)); });
  }
};

struct Layout {
  Setup setup;
  int expert_ranks = 1;  // 0 leaves the model as it is.
  int pipeline = 1;
};

using Prepare = std::function<void(Sparse&)>;

/// Takes the `steps`, from and to a checkpoint if there is a `folder`.
template <class Opt = AdamW>
Numbers train(const Layout& layout, const Prepare& prepare = {}, Range steps = {0, 3},
              const Path& folder = {}) {
  return results_of(layout.setup.world,
                    [&](TestComm& comm) {
                      manual_seed(3);
                      Sparse model;
                      if (prepare) {
                        prepare(model);
                      }
                      if (layout.expert_ranks != 0) {
                        divide_experts(model, layout.expert_ranks);
                      }
                      Mesh mesh(comm, {.pipeline = layout.pipeline});
                      ShardedOptimizer<Opt> optimizer(layout.setup.stage, model, mesh, {.lr = 0.01},
                                                      layout.setup.sharding);
                      if (!folder.empty()) {
                        load_checkpoint(folder, model, optimizer);
                      }
                      for (std::size_t step = steps.begin; step < steps.end; ++step) {
                        accumulate(model, split_batch(14, 3),
                                   [&](const MicroBatch& part) { return model.loss(step, part); });
                        optimizer.clip_grad_norm(0.5);
                        optimizer.step();
                      }
                      if (!folder.empty()) {
                        save_checkpoint(folder, model, optimizer);
                      }
                      return values_of(model, optimizer);
                    },
                    {.shared_files = false})[0];
}

TEST_CASE("experts give the same bits at any stage, in a pipeline, and divided among ranks") {
  const TempFolder folder;
  const Bits expected = bits_of(train({{1, 0}}));
  const ShardOptions small{.bucket_bytes = 64};
  const ShardOptions offload{.offload = folder.path()};
  for (const Layout& layout : std::vector<Layout>{{{3, 1}},
                                                  {{2, 2, small}},
                                                  {{4, 3, small}},
                                                  {{2, 3, offload}},
                                                  {{4, 3}, 1, 2},
                                                  {{2, 0}, 2},
                                                  {{4, 1}, 2},
                                                  {{3, 2, small}, 3},
                                                  {{4, 3, offload}, 2},
                                                  {{4, 0}, 4},
                                                  {{4, 2}, 2, 2}}) {
    CAPTURE(layout.setup.world, layout.setup.stage, layout.expert_ranks, layout.pipeline);
    CHECK((bits_of(train(layout)) == expected));
  }
  CHECK((bits_of(train({{2, 3, {.islands = 5}}})) == expected));
}

TEST_CASE("experts keep their bits with recomputation, adapters, integers, 16 bits and Adafactor") {
  const std::vector<Prepare> recipes{[](Sparse& model) { model[1].set_recompute(); },
                                     [](Sparse& model) { set_matmul(model, Matmul::int8); },
                                     [](Sparse& model) { model[3].freeze(); },
                                     [](Sparse& model) {
                                       add_adapters(model, {.rank = 2, .targets = {"experts"}});
                                       quantize_frozen(model, BaseType::q4);
                                     }};
  for (const Prepare& recipe : recipes) {
    const Bits expected = bits_of(train({{1, 0}}, recipe));
    CHECK((bits_of(train({{3, 3}}, recipe)) == expected));
    CHECK((bits_of(train({{4, 1}, 2}, recipe)) == expected));
  }
  const ShardOptions half{.precision = Precision::bf16};
  CHECK((train({{4, 2, half}, 2}) == train({{1, 0, half}})));
  CHECK((train<Adafactor>({{4, 0}, 2}) == train<Adafactor>({{1, 0}})));
}

TEST_CASE("a checkpoint moves between divided experts and any other layout") {
  const TempFolder folder;
  train({{4, 1}, 2}, {}, {0, 1}, folder.path());
  train({{3, 3}}, {}, {1, 2}, folder.path());
  CHECK((train({{3, 0}, 3}, {}, {2, 3}, folder.path()) == train({{1, 0}})));
}

TEST_CASE("stage 3 gathers only the experts that some rank uses, even if it prefetches") {
  constexpr std::size_t expert_bytes = sizeof(float) * 3 * 8 * 16;
  const auto sent = results_of(2, [&](TestComm& comm) {
    MixtureOfExperts layer({.width = 8, .inner = 16, .experts = 20});
    ZeroOptimizer<SGD, 3> optimizer(layer, comm, {}, {.overlap = Overlap::on});
    const auto loss = [&](const MicroBatch&) { return sum(layer(Tensor::full({3, 8}, 1))); };
    accumulate(layer, split_batch(2, 1), loss);
    optimizer.step();
    const std::size_t before = comm.bytes_sent();
    evaluate(layer, split_batch(2, 1), loss);
    return std::vector{comm.bytes_sent() - before};
  });
  CHECK(sent[0][0] + sent[1][0] == 2 * expert_bytes + sizeof(float) * 20 * 8);
}

TEST_CASE("a rank that was idle in the first step prefetches as the others do") {
  const auto weights = [](int world) {
    return results_of(world, [](TestComm& comm) {
      manual_seed(3);
      Sparse model;
      ZeroOptimizer<SGD, 3> optimizer(model, comm, {}, {.overlap = Overlap::on});
      for (const std::size_t samples : {3, 9}) {
        accumulate(model, split_batch(samples, 3),
                   [&](const MicroBatch& part) { return model.loss(0, part); });
        optimizer.step();
      }
      return values_of(model, optimizer);
    })[0];
  };
  CHECK((weights(3) == weights(1)));
}

TEST_CASE("some layers' experts may be divided and others not") {
  CHECK(
      (train({{2, 3}, 0}, [](Sparse& model) { divide_experts(model[1], 2); }) == train({{1, 0}})));
}

TEST_CASE("a penalty on the weights of divided experts is refused") {
  const auto outcome = outcome_of(2, [](TestComm& comm) {
    MixtureOfExperts layer({.width = 2, .inner = 2});
    divide_experts(layer, 2);
    const ShardedOptimizer<SGD> optimizer(0, layer, comm);
    accumulate(layer, split_batch(2, 1),
               [&](const MicroBatch&) { return sum(abs(layer.parameters().back())); });
    return Numbers();
  });
  check_all_failed(outcome, {"experts.7", "weight decay"});
}

TEST_CASE("a rank holds only its own experts, and the plan says so") {
  const auto make = [] {
    auto layer =
        std::make_unique<MixtureOfExperts>(ExpertOptions{.width = 8, .inner = 16, .experts = 4});
    divide_experts(*layer, 2);
    return layer;
  };
  const auto held = results_of(2, [&](TestComm& comm) {
    const auto layer = make();
    return std::vector{ShardedOptimizer<SGD>(0, *layer, comm).memory_bytes().params};
  });
  CHECK(held[1][0] == sizeof(float) * (2 * 3 * 8 * 16 + 4 * 8));
  CHECK(plan<SGD>(*make(), {.world = 2, .stage = 0})[1].held.params == held[1][0]);
}

TEST_CASE("experts that cannot be divided so are refused") {
  Sparse model;
  CHECK_THROWS_WITH(divide_experts(model, 5), contains("the 4 experts of 3.experts"));
  CHECK_THROWS_WITH(divide_experts(model[0], 2), contains("no experts"));
  const auto outcome = [](int world, int ranks_on_first, const ShardOptions& sharding) {
    return outcome_of(world, [&](TestComm& comm) {
      Sparse own;
      divide_experts(own, comm.rank() == 0 ? ranks_on_first : 2);
      const ShardedOptimizer<SGD> optimizer(2, own, comm, {}, sharding);
      return Numbers();
    });
  };
  check_all_failed(outcome(3, 2, {}), {"must divide the 3 data-parallel ranks"});
  check_all_failed(outcome(2, 2, {.islands = 2}), {"cannot go with"});
  check_all_failed(outcome(2, 1, {}), {"expert ranks"});
}

}  // namespace experts_backends_test
