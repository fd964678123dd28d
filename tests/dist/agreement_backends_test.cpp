// The values that ranks must share. Each is either taken from rank 0 or checked. Those that come
// from files are in io/ranks_backends_test.cpp.

#include "dist/centring.hpp"
#include "dist/programs.hpp"

namespace lockstep::testing {
namespace {

/// One run's choices and objects, any of which a rank may spoil.
struct Run {
  std::uint64_t seed = 0;
  std::size_t extra_layers = 0;
  Sharding sharding{.stage = 0};
  std::vector<MicroBatch> parts = split_batch(7, 2);
  double clip = 0.01;
  Centred* model = nullptr;
  SGD* optimizer = nullptr;
};

enum class Moment : std::uint8_t { at_start, before_sharding, before_step, before_update };

struct SharedValue {
  std::string name;
  Moment moment;
  std::function<void(Run&)> spoil;
  std::string error{};  ///< Empty if the value is taken from rank 0.
};

Parameter& first_weight(const Run& run) {
  return run.model->first.weight;
}

void overwrite(const Tensor& tensor) {
  tensor.mutable_values<double>()[0] = 5;
}

std::vector<SharedValue> shared_values() {
  const Moment start = Moment::at_start;
  const Moment sharding = Moment::before_sharding;
  const Moment step = Moment::before_step;
  const Moment update = Moment::before_update;
  return {
      {"the seed", start, [](Run& run) { run.seed = 1; }},
      {"the first weights", sharding, [](Run& run) { overwrite(first_weight(run)); }},
      {"the first buffers", sharding, [](Run& run) { overwrite(run.model->centring.running); }},
      {"later buffers", step, [](Run& run) { overwrite(run.model->centring.running); }},
      {"the count of steps", sharding, [](Run& run) { accumulate(*run.model, {}, {}); }},

      {"the layers", start, [](Run& run) { run.extra_layers = 1; }, "disagree on the model"},
      {"the type", sharding, [](Run& run) { run.model->to(DType::float32); }, "float32"},
      {"the stage", start, [](Run& run) { run.sharding.stage = 2; }, "stage = 2"},
      {"the buckets", start, [](Run& run) { run.sharding.options.bucket_bytes = 9; }, "bytes = 9"},
      {"no_sync", start, [](Run& run) { run.sharding.options.no_sync = true; }, "no_sync = 1"},
      {"what begins frozen", sharding, [](Run& run) { first_weight(run).freeze(); }, ", frozen"},
      {"what is frozen later", step, [](Run& run) { first_weight(run).freeze(); }, "is frozen"},
      {"a later seed", step, [](Run&) { manual_seed(1); }, "manual_seed alike on all ranks"},
      {"the modes", step, [](Run& run) { run.model->centring.eval(); }, "1 is in eval mode"},
      {"the samples", step, [](Run& run) { ++run.parts.back().end; }, "samples 6 to 8"},
      {"their weights", step, [](Run& run) { run.parts.back().weight = 9; }, "weight 9"},
      {"the clipping", start, [](Run& run) { run.clip = 0.02; }, "clipped to 0.02"},
      {"the rate", update, [](Run& run) { run.optimizer->set_lr(3); }, "lr = 3"},
      {"other options", update, [](Run& run) { run.optimizer->options().momentum = 0.5; },
       "momentum = 0.5"},
      {"the groups", update, [](Run& run) { run.optimizer->add_group({first_weight(run)}, {}); },
       "in group 1"},
      {"which gradients are zeroed", update, [](Run& run) { first_weight(run).zero_grad(); },
       "0.weight has no gradient"},
      {"a write to a weight", update, [](Run& run) { overwrite(first_weight(run)); },
       "0.weight was overwritten"},
      {"a write to a gradient", update, [](Run& run) { overwrite(first_weight(run).grad()); },
       "0.weight's gradient was overwritten"},
  };
}

/// Trains with dropout for two steps, while the ranks from `first_spoiler` up spoil `value`.
Outcome<Bits> run_spoiled(const SharedValue& value, int world, int first_spoiler) {
  return outcome_of(world, [&](TestComm& comm) {
    Run run;
    const auto pass = [&](Moment moment) {
      if (comm.rank() >= first_spoiler && moment == value.moment) {
        value.spoil(run);
      }
    };
    pass(Moment::at_start);
    manual_seed(run.seed);
    Centred model(Keeping::update_buffer);
    model.add<Dropout>(0.3);
    for (std::size_t layer = 0; layer < run.extra_layers; ++layer) {
      model.add<Linear>(2, 2).to(DType::float64);
    }
    run.model = &model;
    pass(Moment::before_sharding);
    const ShardedModel sharded = shard(model, comm, run.sharding);
    SGD optimizer(sharded, {.lr = 0.1});
    run.optimizer = &optimizer;
    for (std::size_t step = 0; step < 2; ++step) {
      pass(Moment::before_step);
      accumulate(model, run.parts,
                 [&](const MicroBatch& part) { return regression_loss(model, step, part); });
      optimizer.clip_grad_norm(run.clip);
      pass(Moment::before_update);
      optimizer.step();
    }
    return bits_of(joined(all_weights(model), model.buffers()));
  });
}

}  // namespace

TEST_CASE("each value that ranks must share is taken from rank 0, or checked") {
  const Bits expected = run_spoiled(shared_values().front(), 1, 1).results.front();
  for (const SharedValue& value : shared_values()) {
    CAPTURE(value.name);
    const Outcome<Bits> outcome = run_spoiled(value, 3, 2);
    if (value.error.empty()) {
      CHECK(outcome.errors == std::vector<std::string>(3));
      CHECK(outcome.results == std::vector(3, expected));
    } else {
      check_all_failed(outcome, {"ranks disagree", "rank 2", value.error});
    }
  }
}

TEST_CASE("a change that all ranks make alike is no error") {
  for (const SharedValue& value : shared_values()) {
    if (value.name != "the type") {  // The data is float64.
      CAPTURE(value.name);
      const Outcome<Bits> outcome = run_spoiled(value, 2, 0);
      CHECK(outcome.errors == std::vector<std::string>(2));
      CHECK(outcome.results == std::vector(2, run_spoiled(value, 1, 0).results.front()));
    }
  }
}

}  // namespace lockstep::testing
