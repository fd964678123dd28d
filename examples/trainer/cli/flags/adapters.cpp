#include "trainer/cli/flag_values.hpp"

namespace lockstep::trainer {

std::vector<Flag> adapter_flags(Settings& into) {
  using namespace values;
  using enum BaseType;
  constexpr Interval scale{"a number above 0 and at most 3e38",
                           [](double value) { return value > 0 && value <= 3e38; }};
  return {
      {"lora", count(into.adapters.rank, 1, 4096),
       "Freeze the model and train adapters of this rank; --out becomes a PEFT folder"},
      {"lora-alpha", real(into.adapters.alpha, scale),
       "An adapter's output is multiplied by this over the rank (twice the rank)"},
      {"lora-dropout", real(into.adapters.dropout, fraction),
       "Of each adapter's input (--dropout, or else the adapter's own, or 0)"},
      {"lora-targets", names(into.adapters.targets, "GLOB"),
       "The linear layers to adapt, such as q_proj v_proj (all those of the blocks)"},
      {"base-type", one_of(into.build.base_type, {f32, bf16, q8, q4}),
       "How the frozen weights are held (as an adapter was trained, or else the narrowest that "
       "loses nothing)"},
  };
}

}  // namespace lockstep::trainer
