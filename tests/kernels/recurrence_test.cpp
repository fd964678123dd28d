// tests/io/family_parts_test.cpp checks the gradients of these kernels by finite differences.

#include <cstdint>
#include <vector>

#include "kernels/arrays.hpp"
#include "lockstep/kernels/dispatch.hpp"

namespace recurrence_test {

using namespace lockstep::detail;
using namespace kernel_tests;

TEST_CASE("a step of the delta rule decays the state, and corrects what the key recalls") {
  std::vector<double> state(2 * delta_block);
  std::vector<double> vectors(3 * delta_block);
  state[0] = 2;
  state[delta_block] = 4;
  vectors[0] = 7;
  const std::vector<double> key{1, 2};
  const std::vector<double> query{3, -1};
  // It recalls 10, which decays to 5. So the change is (7 - 5) / 4, and the state (1.5, 3).
  kernels<double>().delta_step({2, delta_block, query.data(), key.data(), vectors.data(), 0.5, 0.25,
                                state.data(), state.data(), &vectors[delta_block],
                                &vectors[2 * delta_block]});
  CHECK(state[0] == 1.5);
  CHECK(state[delta_block] == 3);
  CHECK(vectors[2 * delta_block] == 1.5);
}

template <class T>
std::vector<T> results_of(const Kernels<T>& own) {
  constexpr std::size_t keys = 5;
  constexpr std::size_t padded = 2 * delta_block;
  std::vector<T> all = noise<T>(32 * padded, 1);
  const auto at = [&](std::size_t row) { return all.data() + row * padded; };
  const DeltaStep<T> step{keys,     padded, at(0), at(1),  at(2), T{0.875},
                          T{0.375}, at(3),  at(8), at(13), at(14)};
  own.delta_step(step);
  own.delta_step_backward(step, {at(15), at(16), at(21), at(22), at(23), at(24), at(25), at(26)});
  const std::vector<std::int32_t> sources{-1, 0, 0, 1, 0, 2};
  using Pass = typename Taps<T>::Pass;
  for (const Pass pass : {Pass::forward, Pass::input_gradient, Pass::weight_gradient}) {
    own.add_taps({3, 2, 37, sources.data(), pass, at(0), at(1), at(28)}, {0, 37});
  }
  return all;
}

TEMPLATE_TEST_CASE("the recurrent kernels give the same bits with every instruction set", "", float,
                   double) {
  const auto expected = results_of(kernels_of<TestType>(InstructionSet::baseline));
  for (const CpuLevel& level : cpu_levels) {
    CAPTURE(level.name);
    CHECK((!cpu_runs(level) || same_bytes(results_of(kernels_of<TestType>(level.set)), expected)));
  }
}

}  // namespace recurrence_test
