#include "lockstep/plan/paper.hpp"

#include <array>

#include "support/catch.hpp"

namespace lockstep::testing {
namespace {

/// The figures are rounded to three digits.
void check_gigabytes(const PaperModel& model, const std::array<double, 4>& expected) {
  for (int stage = 0; stage <= 3; ++stage) {
    CHECK(model.bytes(stage) / 1e9 == Approx(expected.at(stage)).epsilon(0.003));
  }
}

}  // namespace

TEST_CASE("the paper's table of memory by stage") {
  check_gigabytes({.parameters = 7.5e9, .world = 64}, {120, 31.4, 16.6, 1.88});
  check_gigabytes({.parameters = 128e9, .world = 256}, {2048, 518, 263, 8});
}

TEST_CASE("the stage to choose is the lowest that fits") {
  const PaperModel model{.parameters = 20e9, .world = 8, .activations = 10e9};
  check_gigabytes(model, {330, 120, 85, 50});
  CHECK(model.lowest_stage(80e9) == 3);
  CHECK(model.lowest_stage(85e9) == 2);
  CHECK(model.lowest_stage(1e12) == 0);
  CHECK(!model.lowest_stage(49e9).has_value());
}

TEST_CASE("175 billion parameters on 64 ranks: traffic, efficiency and bandwidth") {
  const PaperModel model{.parameters = 175e9, .world = 64};
  const double sent = model.sent(3);
  CHECK(model.bytes(3) == Approx(43.75e9));
  CHECK(sent == Approx(1.034e12).epsilon(0.0005));
  for (int stage = 0; stage < 3; ++stage) {
    CHECK(sent / model.sent(stage) == Approx(1.5));
  }
  CHECK(efficiency(10, sent, 300e9) == Approx(0.744).margin(0.0005));
  CHECK(efficiency(10, sent, 25e9) == Approx(0.195).margin(0.0005));
  CHECK(efficiency(10, sent, 1.25e9) == Approx(0.012).margin(0.0005));
  CHECK(bandwidth_needed(10, sent, 0.75) == Approx(310e9).margin(0.5e9));
}

TEST_CASE("the paper's model refuses figures that mean nothing") {
  CHECK_THROWS_WITH((PaperModel{.parameters = 1, .world = 0}.bytes(0)), contains("world is 0"));
  CHECK_THROWS_WITH(PaperModel{.parameters = -1}.sent(0), contains("parameters are -1"));
  CHECK_THROWS_WITH(PaperModel{}.bytes(4), contains("stage is 4"));
  CHECK_THROWS_WITH(efficiency(1, 1, 0), contains("bandwidth 0"));
  CHECK_THROWS_WITH(bandwidth_needed(1, 1, 1), contains("target 1"));
}

}  // namespace lockstep::testing
