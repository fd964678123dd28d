#include "trainer/cli/flag_values.hpp"

namespace lockstep::trainer {

std::vector<Flag> export_flags(Settings& into) {
  using namespace values;
  using enum ExportType;
  using enum ExportFormat;
  return {
      {"format", choice(into.exporting.format, {"hf", "gguf"}, std::vector{hf, gguf}),
       "A Hugging Face folder, or a file for llama.cpp (gguf if --out ends in .gguf)"},
      {"type", one_of(into.exporting.type, {f32, f16, bf16, q8_0}),
       "Of the weights; q8_0 is for GGUF (as they are stored)"},
  };
}

}  // namespace lockstep::trainer
