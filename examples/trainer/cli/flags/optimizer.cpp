#include "trainer/cli/flag_values.hpp"

namespace lockstep::trainer {

std::vector<Flag> optimizer_flags() {
  using namespace values;
  using enum OptimizerKind;
  using enum ScheduleKind;
  return {
      {"steps", count(&Settings::steps, 1, most_steps), "The length of the run (500)"},
      {"epochs", real(&Settings::epochs, positive),
       "Or its passes over the data (for conversations, 3)"},
      {"optimizer", one_of(&Settings::optimizer, {adamw, sgd, adamw8, adafactor}), "(adamw)"},
      {"lr", real(&Settings::lr, not_negative), "The highest learning rate"},
      {"min-lr", real(&Settings::min_lr, not_negative), "Where the cosine ends (lr / 10)"},
      {"warmup", count(&Settings::warmup, 0, most_steps),
       "Steps of linear rise (for cosine, a tenth of the run, at most 100)"},
      {"schedule", one_of(&Settings::schedule, {cosine, constant}), "(cosine)"},
      {"beta1", real(&Settings::beta1, fraction), "For adamw and adamw8 (0.9)"},
      {"beta2", real(&Settings::beta2, fraction), "For adamw and adamw8 (0.999)"},
      {"momentum", real(&Settings::momentum, fraction), "For sgd (0)"},
      {"weight-decay", real(&Settings::weight_decay, not_negative),
       "For tensors of two or more dimensions (0.01 for adamw and adamw8, else 0)"},
      {"clip", real(&Settings::clip, not_negative), "The largest gradient norm; 0 is off (1)"},
  };
}

}  // namespace lockstep::trainer
