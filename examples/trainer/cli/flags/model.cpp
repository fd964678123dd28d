#include <limits>

#include "trainer/cli/flag_values.hpp"

namespace lockstep::trainer {

std::vector<Flag> model_flags() {
  using namespace values;
  using enum JobPrecision;
  return {
      {"model", name(&Settings::model, "NAME|FOLDER"),
       "A model's or an adapter's folder, or a name in the Hugging Face cache; to train, also "
       "tiny, small, gpt2, "
       "gpt2-medium, gpt2-large (tiny)"},
      {"from-scratch", on_or_off(&Settings::from_scratch),
       "Take the model's config and tokenizer, and draw new weights"},
      {"layers", count(&Settings::layers, 1, 4096), "Override the preset's layers"},
      {"heads", count(&Settings::heads, 1, most_size), "Override the preset's heads"},
      {"width", count(&Settings::width, 1, most_size), "Override the preset's width"},
      {"dropout", real(&Settings::dropout, fraction), "(0, or the folder's own)"},
      {"freeze", names(&Settings::freeze, "GLOB"), "Parameters not to train, such as 'h.0.*'"},
      {"precision", one_of(&Settings::precision, {fp32, fp64, bf16, fp16}),
       "Of the weights (fp32)"},
      {"half-grads", on_or_off(&Settings::half_grads), "Hold gradients in 16 bits too"},
      {"seed", count(&Settings::seed, 0, std::numeric_limits<std::uint64_t>::max()),
       "For first weights, shuffling, dropout and sampling (0)"},
  };
}

}  // namespace lockstep::trainer
