#include <limits>

#include "trainer/cli/flag_values.hpp"

namespace lockstep::trainer {

std::vector<Flag> model_flags(Settings& into) {
  using namespace values;
  const std::vector<std::string> precisions{"fp32", "fp64", "bf16", "fp16"};
  return {
      {"model", name(into.model.name, "NAME|FOLDER"),
       "A model's or an adapter's folder, or OWNER/NAME on the Hugging Face Hub; to train, also "
       "tiny, small, gpt2, gpt2-medium, gpt2-large (tiny)"},
      {"from-scratch", on_or_off(into.model.from_scratch),
       "Take the model's config and tokenizer, and draw new weights"},
      {"layers", count(into.model.layers, 1, 4096), "Override the preset's layers"},
      {"heads", count(into.model.heads, 1, most_size), "Override the preset's heads"},
      {"width", count(into.model.width, 1, most_size), "Override the preset's width"},
      {"dropout", real(into.model.dropout, fraction), "(0, or the folder's own)"},
      {"freeze", names(into.build.freeze, "GLOB"), "Parameters not to train, such as 'h.0.*'"},
      {"precision",
       word(precisions, [=, &into](std::size_t index) { into.set_precision(precisions[index]); }),
       "Of the weights (fp32). It is --matmul that makes a step faster"},
      {"matmul", one_of(into.build.matmul, {Matmul::fp32, Matmul::int16, Matmul::int8}),
       "What the factors of matrix products are rounded to (int16 to train, and otherwise fp32)"},
      {"half-grads", on_or_off(into.sharding.half_grads), "Hold gradients in 16 bits too"},
      {"seed", count(into.build.seed, 0, std::numeric_limits<std::uint64_t>::max()),
       "For first weights, shuffling, dropout and sampling (0)"},
  };
}

}  // namespace lockstep::trainer
