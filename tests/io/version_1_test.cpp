// fixtures/version_1 is a checkpoint that every later Lockstep must go on opening. Its numbers are
// exact in binary, so they are the same on every CPU and can be worked out by hand.

#include "io/runs.hpp"

namespace version_1_test {

using namespace lockstep;
using namespace lockstep::testing;

struct Model : Module {
  Parameter& weight = add_parameter("weight", Parameter({2, 3}, Init::constant(0)));
  Parameter& bias = add_parameter("bias", Parameter({2}, Init::constant(0)));
  Parameter& fixed = add_parameter("fixed", Parameter({3}, Init::constant(0)));
  Tensor& counts = add_buffer("counts", Tensor::zeros({2}, DType::int64));

  Model() { fixed.freeze(); }

  /// Every gradient of `weight` is `slope`, and every one of `bias` is `bias_slope`, or unset.
  bool step(Optimizer& optimizer, double slope, std::optional<double> bias_slope) {
    accumulate(*this, split_batch(1, 1), [&](const MicroBatch&) {
      return bias_slope ? sum(weight) * slope + sum(bias) * *bias_slope : sum(weight) * slope;
    });
    return optimizer.step();
  }
};

const ShardOptions half{.precision = Precision::fp16, .half_grads = true};
const CheckpointInfo info{
    .step = 3, .data_position = 5'000'000'000, .notes = {{"data", "café"}, {"raw", "\xff"}}};

Placed<SGD> optimizer_for(Model& model, const Setup& setup, TestComm& comm) {
  Placed<SGD> optimizer(setup, model, comm, {.lr = 2, .momentum = 0.5});
  optimizer->add_group({model.bias}, {.lr = 1, .momentum = 0.25});
  return optimizer;
}

TEST_CASE("the kept checkpoint of version 1 opens whole") {
  const TempFolder folder;
  std::filesystem::copy(fixture("version_1"), folder.path(),
                        std::filesystem::copy_options::recursive);
  const Setup setup = GENERATE(Setup{1, 0, half}, Setup{2, 2, half});
  struct Seen {
    Checkpoint checkpoint;
    detail::RandomState random;
    detail::LossScale scale;
    Numbers steps, loaded, stepped;
  };
  const Seen seen =
      results_of(setup.world, [&](TestComm& comm) {
        Model model;
        const Placed<SGD> optimizer = optimizer_for(model, setup, comm);
        Seen mine;
        mine.checkpoint = load_checkpoint(folder.path(), model, *optimizer).value();
        mine.random = detail::context().random;
        mine.scale = *detail::OptimizerAccess::loss_scales(*optimizer).at(0);
        for (const detail::Trained& trained : detail::OptimizerAccess::trained(*optimizer)) {
          mine.steps.push_back(static_cast<double>(trained.steps));
        }
        mine.loaded = values_of(model, *optimizer);
        model.step(*optimizer, 0, 0);
        mine.stepped = values_of(model, *optimizer);
        return mine;
      }).back();
  CHECK(seen.checkpoint.info == info);
  CHECK(seen.checkpoint.skipped.empty());
  CHECK(std::array{seen.random.seed, seen.random.parameters, seen.random.step, seen.random.site} ==
        std::array<std::uint64_t, 4>{42, 6, 3, 0});
  CHECK(seen.scale.scale == 32768);
  CHECK(seen.scale.clean_steps == 2);
  CHECK(seen.steps == Numbers{2, 1, 0});
  // The velocities of `weight` were 0.5 and 0.75 at a rate of 1; that of `bias` was 1 at 0.5.
  CHECK(seen.loaded == Numbers{-0.25, 0.75, 1.75, 2.75, 3.75, 4.75, 6.5, 7.5, 9, 10, 11, 12, -13});
  // With no gradient they fall to 0.375 and 0.25.
  CHECK(seen.stepped ==
        Numbers{-0.625, 0.375, 1.375, 2.375, 3.375, 4.375, 6.375, 7.375, 9, 10, 11, 12, -13});
}

TEST_CASE("the run behind the kept checkpoint still writes the same manifest and parts") {
  const TempFolder folder;
  results_of(3, [&](TestComm& comm) {
    manual_seed(42);
    Model model;
    model.weight = Parameter(Tensor({2, 3}, std::vector<float>{1, 2, 3, 4, 5, 6}));
    model.bias = Parameter(Tensor({2}, std::vector<float>{7, 8}));
    model.fixed = Parameter(Tensor({3}, std::vector<float>{9, 10, 11}));
    model.fixed.freeze();
    model.counts = Tensor({2}, std::vector<std::int64_t>{12, -13});
    const Placed<SGD> optimizer = optimizer_for(model, {3, 3, half}, comm);
    optimizer->set_lr(1);
    model.step(*optimizer, 100, 1);  // It overflows.
    model.step(*optimizer, 0.5, 1);
    model.step(*optimizer, 0.5, std::nullopt);
    save_checkpoint(folder.path(), model, *optimizer, info);
  });
  const Path kept = fixture("version_1/000001-step-3");
  REQUIRE(names_in(folder / "000001-step-3") == names_in(kept));
  for (const std::string& name : names_in(kept)) {
    CHECK(file_bytes(folder / "000001-step-3" / name) == file_bytes(kept / name));
  }
}

}  // namespace version_1_test
