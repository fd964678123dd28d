// Files and sharded models: what ranks read from different places, and what they write later on.

#include "dist/centring.hpp"
#include "dist/programs.hpp"
#include "lockstep/io/checkpoint.hpp"
#include "lockstep/io/weights.hpp"

namespace lockstep::testing {

TEST_CASE("ranks that load different files all start from rank 0's") {
  const TempFolder folder;
  const int stage = GENERATE(0, 1, 2, 3);
  const auto seen = results_of(3, [&](TestComm& comm) {
    const std::filesystem::path file = folder / std::to_string(comm.rank());
    save_weights(file, Weights({1, 2, 3.0 + comm.rank()}));
    Weights model({0, 0, 0});
    load_weights(file, model);
    return shard(model, comm, {.stage = stage}).weights(model.w).to_vector();
  });
  CHECK(seen == std::vector(3, Numbers{1, 2, 3}));
}

TEST_CASE("ranks that load one file send none of its weights at stage 3") {
  const TempFolder folder;
  const auto sent = results_of(2, [&](TestComm& comm) {
    const std::filesystem::path file = rank_0s(folder, comm) / "weights";
    Weights model(Numbers(1000, 1));
    if (comm.rank() == 0) {
      save_weights(file, model);
    }
    comm.barrier();
    load_weights(file, model);
    const std::size_t before = comm.bytes_sent();
    const ShardedModel sharded = shard(model, comm);
    return std::vector{comm.bytes_sent() - before};
  });
  CHECK(sent[0][0] < 100);
}

TEST_CASE("ranks that load different checkpoints get an error") {
  const TempFolder folder;
  const auto outcome = outcome_of(2, [&](TestComm& comm) {
    const std::filesystem::path root = rank_0s(folder, comm);
    Perceptron model;
    ZeroOptimizer<SGD, 3> optimizer(model, comm);
    for (const char* name : {"0", "1"}) {
      solve({.steps = 1}, model, optimizer);
      save_checkpoint(root / name, model, optimizer);
    }
    load_checkpoint(root / std::to_string(comm.rank()), model, optimizer);
  });
  check_all_failed(outcome, {"ranks disagree on the checkpoint"});
}

TEST_CASE("a model is saved after its stage 3 or bf16 optimizer is destroyed") {
  const TempFolder folder;
  const Sharding sharding = GENERATE(Sharding{}, Sharding{1, {.precision = Precision::bf16}});
  const auto seen = results_of(3, [&](TestComm& comm) {
    const std::filesystem::path file = rank_0s(folder, comm) / "weights";
    Weights model({1, 2, 3, 4}, DType::float32);
    {
      ShardedOptimizer<SGD> optimizer(sharding.stage, model, comm, {.lr = 0x1p-12},
                                      sharding.options);
      model(doubles({4}, {0, 0, 0, 1})).backward();
      optimizer.step();
    }
    save_weights(file, model);
    Weights loaded({0, 0, 0, 0}, DType::float32);
    load_weights(file, loaded);
    return loaded.w.to_vector();
  });
  CHECK(seen == std::vector(3, Numbers{1, 2, 3, 4 - 0x1p-12}));
}

TEST_CASE("a run resumes on other ranks with its buffers, its groups' rates and frozen state") {
  const Keeping keeping = GENERATE(Keeping::update_buffer, Keeping::in_place);
  const TempFolder folder;
  // Runs the steps from `first` up to `end`. The first layer is frozen for steps 1 and 2.
  const auto run = [&](int world, int stage, std::size_t first, std::size_t end) {
    return results_of(world, [&](TestComm& comm) {
      const std::filesystem::path checkpoints = rank_0s(folder, comm);
      manual_seed(0);
      Centred model(keeping);
      model.first.freeze(first > 0);
      const ShardedModel sharded = shard(model, comm, {.stage = stage});
      AdamW optimizer(sharded, {.lr = 0.05});
      optimizer.add_group({model.first.bias}, {.weight_decay = 0});
      if (first > 0) {
        load_checkpoint(checkpoints, model, optimizer);
      }
      for (std::size_t step = first; step < end; ++step) {
        model.first.freeze(step == 1 || step == 2);
        optimizer.options(1).lr *= step == 1 ? 0.3 : 1;
        optimizer.set_lr(0.05 / static_cast<double>(step + 1));
        accumulate(model, split_batch(9, 2),
                   [&](const MicroBatch& part) { return regression_loss(model, step, part); });
        optimizer.step();
      }
      save_checkpoint(checkpoints, model, optimizer, {.step = end});
      return bits_of(joined(all_weights(model), model.buffers()));
    });
  };
  run(3, 3, 0, 2);
  const std::vector<Bits> resumed = run(2, 1, 2, 4);
  CHECK(resumed == std::vector(2, run(1, 0, 0, 4).front()));
}

}  // namespace lockstep::testing
