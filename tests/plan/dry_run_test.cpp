// A dry run of modules and ops that the library has never heard of.

#include <fstream>

#include "lockstep/lockstep.hpp"
#include "lockstep/plan/machine.hpp"
#include "support/catch.hpp"

namespace lockstep::testing::dry {
namespace {

/// An op as a user would write it: with plain loops, and no thought for a dry run.
Tensor cube(const Tensor& x) {
  const Tensor out = Tensor::empty(x.shape());
  out.mutable_array<float>() = x.array<float>().cube();
  return record(out, {x}, [input = x.detach()](const Tensor& gradient, Gradients& inputs) {
    inputs.add(0, gradient * input * input * 3);
  });
}

/// Calls its layers out of order, one of them twice and one never, and changes its buffers.
struct Odd : Module {
  Linear& last = add_module<Linear>("last", 96, 8);
  Linear& unused = add_module<Linear>("unused", 32, 32);
  Linear& twice = add_module<Linear>("twice", 96, 96);
  Linear& first = add_module<Linear>("first", 16, 96);
  Tensor& written = add_buffer("written", Tensor::full({1}, 1));
  Tensor& replaced = add_buffer("replaced", Tensor::full({1}, 2));
  Tensor kept;

  Tensor forward(const Tensor& x) override { return last(twice(cube(twice(first(x))))); }

  Tensor loss() { return mean((*this)(Tensor::zeros({40, 16}))); }

  Tensor loss_with_effects() {
    written.mutable_values<float>()[0] += 1;
    replaced = replaced + 1;
    kept = dropout((*this)(Tensor::full({40, 16}, 1)), 0.5);
    return mean(kept);
  }
};

}  // namespace

TEST_CASE("any module is planned from its own graph") {
  for (int stage = 0; stage <= 3; ++stage) {
    CAPTURE(stage);
    const ShardOptions sharding{.bucket_bytes = 1000};
    Odd unbuilt;
    const Footprint seen = footprint(
        unbuilt, [&] { return unbuilt.loss(); }, 2);
    const RankPlan planned = plan<SGD>(unbuilt, {.world = 2,
                                                 .stage = stage,
                                                 .micro_batches = 2,
                                                 .sharding = sharding,
                                                 .activations = seen})[0];
    std::size_t peak = 0;
    launch(2, [&](auto& comm) {
      Odd model;
      ShardedOptimizer<SGD> optimizer(stage, model, comm, {}, sharding);
      reset_peak_memory();
      accumulate(model, split_batch(2, 1), [&](const MicroBatch&) { return model.loss(); });
      optimizer.step();
      if (comm.rank() == 0) {
        peak = memory_usage().peak;
      }
    });
    CHECK(planned.at_peak.total() == Approx(peak).epsilon(0.001));
  }
}

TEST_CASE("a dry run leaves the model, its gradients and the random streams as they were") {
  const auto gradient_after = [](bool dry_runs) {
    manual_seed(5);
    Odd model;
    for (int pass = 0; pass < 2; ++pass) {
      if (dry_runs) {
        const Footprint seen = footprint(model, [&] { return model.loss_with_effects(); });
        plan<AdamW>(model, {.world = 2,
                            .stage = 3,
                            .micro_batches = 3,
                            .sharding = {.precision = Precision::bf16, .offload = "/dev/null/no"},
                            .activations = seen});
        CHECK_THROWS_WITH(model.kept.to_vector(), contains("dry run"));
      }
      model.loss_with_effects().backward();
    }
    CHECK(model.written.item() == 3);
    CHECK(model.replaced.item() == 4);
    return model.first.weight.grad().to_vector();
  };
  CHECK(gradient_after(true) == gradient_after(false));
}

TEST_CASE("a dry run leaves what the loss reaches outside the model as it was") {
  struct Counter : Module {
    Tensor& written = add_buffer("written", Tensor::full({1}, 1));
    Tensor& replaced = add_buffer("replaced", Tensor::full({1}, 2));
    Tensor forward(const Tensor& x) override {
      written.mutable_values<float>()[0] += 1;
      replaced = replaced + 1;
      return dropout(x, 0.5);
    }
  };
  Sequential model;
  model.add<Linear>(4, 4);
  model.add<Linear>(4, 4);
  Counter counter;
  const Parameter trained({1}, Init::constant(2));
  const Parameter fresh({1}, Init::constant(1));
  sum(trained * 3).backward();
  const auto mask = [] { return dropout(Tensor::full({64}, 1), 0.5).to_vector(); };
  manual_seed(3);
  const std::vector<double> first_mask = mask();
  manual_seed(3);

  const Footprint seen = footprint(model, [&] {
    return mean(Counter()(counter(model(Tensor::full({2, 4}, 1)))) * trained * fresh);
  });
  for (const int stages : {1, 2}) {
    plan<SGD>(model,
              {.world = 2, .micro_batches = 4, .activations = seen, .mesh = {.pipeline = stages}});
  }
  CHECK(mask() == first_mask);
  CHECK(counter.written.item() == 1);
  CHECK(counter.replaced.item() == 2);
  CHECK(!fresh.grad().defined());
  SGD(std::vector{trained}, {.lr = 0.5}).step();
  CHECK(trained.item() == 0.5);

  const Tensor earlier = fresh * 5;
  footprint(model, [&] { return mean(model(Tensor::zeros({2, 4})) * earlier); });
  sum(earlier).backward();
  CHECK(fresh.grad().item() == 5);
}

TEST_CASE("a dry run refuses to call a model that is sharded") {
  launch(1, [](auto& comm) {
    Linear teacher(4, 4);
    Linear student(4, 4);
    const ShardedOptimizer<SGD> optimizer(3, teacher, comm);
    CHECK_THROWS_WITH(footprint(student,
                                [&] {
                                  return mean(student(teacher(Tensor::zeros({2, 4}))));
                                }),
                      contains("already sharded"));
  });
}

TEST_CASE("a footprint whose figures were set by hand is refused") {
  Odd model;
  CHECK_THROWS_WITH(plan<SGD>(model, {.activations = {.kept = 1U << 30U, .peak = 1U << 30U}}),
                    contains("set by hand"));
  Footprint doubled = footprint(model, [&] { return model.loss(); });
  doubled.peak *= 2;
  CHECK_THROWS_WITH(plan<SGD>(model, {.activations = doubled}), contains("set by hand"));
  CHECK_THROWS_WITH(plan<SGD>(model, {.stages = {doubled}}), contains("set by hand"));
}

TEST_CASE("a dry run that throws is over, and a footprint suits only its own model") {
  Odd model;
  CHECK_THROWS_WITH(footprint(model, [&] { return model(Tensor::zeros({3})); }),
                    contains("does not fit"));
  CHECK(model.loss().item() != 0);
  Linear other(4, 4);
  const Footprint seen = footprint(model, [&] { return model.loss(); });
  CHECK_THROWS_WITH(plan<SGD>(other, {.activations = seen}), contains("another model"));
}

TEST_CASE("planning a model of 8 billion parameters takes little memory") {
  std::ofstream("/proc/self/clear_refs") << "5";  // Linux then starts the peak again.
  const std::size_t before = peak_resident_memory();
  Llama model({.vocabulary = 128'256,
               .positions = 8192,
               .width = 4096,
               .layers = 32,
               .heads = 32,
               .key_value_heads = 8,
               .inner = 14'336,
               .tied_head = false});
  model.recompute_blocks();
  const Tensor ids = Tensor::zeros({1, 8192}, DType::int32);
  const Forecast run = forecast<AdamW>(
      model, {.world = 64,
              .stage = 3,
              .micro_batches = 64,
              .remote = true,
              .activations = footprint(model, [&] { return model.loss(ids, ids); })});
  CHECK(run.checkpoint == 12 * std::size_t{8'030'261'248});  // Llama 3 8B's published count.
  CHECK(run.ranks[0].at_peak.activations > std::size_t{32} * 8192 * 4096 * sizeof(float));
  CHECK((detail::sanitized || peak_resident_memory() < before + (std::size_t{32} << 20U)));
}

}  // namespace lockstep::testing::dry
