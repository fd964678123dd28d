#include "trainer/cli/flag_values.hpp"

namespace lockstep::trainer {

std::vector<Flag> export_flags() {
  using namespace values;
  return {
      {"format", one_of(&Settings::format, {"hf", "gguf"}),
       "A Hugging Face folder, or a file for llama.cpp (gguf if --out ends in .gguf)"},
      {"type", one_of(&Settings::type, {"f32", "f16", "bf16", "q8_0"}),
       "Of the weights; q8_0 is for GGUF (as they are stored)"},
  };
}

}  // namespace lockstep::trainer
