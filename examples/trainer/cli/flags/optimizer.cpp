#include "trainer/cli/flag_values.hpp"

namespace lockstep::trainer {

std::vector<Flag> optimizer_flags(Settings& into) {
  using namespace values;
  using enum OptimizerKind;

  return {
      {"steps", count(into.loop.steps, 1, most_steps), "The length of the run (500)"},
      {"epochs", real(into.epochs, positive),
       "Or its passes over the data (for conversations, 3; for a classifier, 5; for DPO and GRPO, "
       "1)"},
      {"optimizer", one_of(into.optimizer.kind, {adamw, sgd, adamw8, adafactor}), "(adamw)"},
      {"lr", real(into.schedule.lr, not_negative),
       "The peak learning rate (with AdamW: 5e-5 to fine-tune on text, 1e-4 on conversations, up "
       "to 3e-4 for an encoder, up to 1e-3 with --lora, 3e-4 from scratch, 1e-3 for tiny and "
       "small. For DPO and GRPO, 1e-6; with --lora, up to 2e-5 and 1e-4)"},
      {"min-lr", real(into.schedule.min_lr, not_negative), "Where the cosine ends (lr / 10)"},
      {"warmup", count(into.schedule.warmup, 0, most_steps),
       "Steps of linear rise (for cosine, a tenth of the run, at most 100)"},
      {"schedule", one_of(into.decay, {"cosine", "constant"}), "(cosine)"},
      {"beta1", real(into.optimizer.beta1, fraction), "For adamw and adamw8 (0.9)"},
      {"beta2", real(into.optimizer.beta2, fraction), "For adamw and adamw8 (0.999)"},
      {"momentum", real(into.optimizer.momentum, fraction), "For sgd (0)"},
      {"weight-decay", real(into.optimizer.weight_decay, not_negative),
       "For tensors of two or more dimensions (0.01 for adamw and adamw8, else 0)"},
      {"clip", real(into.loop.clip, not_negative), "The largest gradient norm; 0 is off (1)"},
  };
}

}  // namespace lockstep::trainer
