#include "trainer/cli/flag_values.hpp"

namespace lockstep::trainer {

std::vector<Flag> data_flags() {
  using namespace values;
  return {
      {"data", names(&Settings::data, "PATH"),
       "Text files, JSON Lines, token files or folders (train: the library's sources)"},
      {"val", name(&Settings::val, "PATH"), "Held-out data"},
      {"val-fraction", real(&Settings::val_fraction, fraction),
       "Or hold out the end of the data; 0 turns validation off (0.1)"},
      {"eval-every", count(&Settings::eval_every, 1, most_steps),
       "Steps between validations (at most ten in a run)"},
      {"eval-batches", count(&Settings::eval_batches, 0, most_steps),
       "The most that each reads; 0 is all (16, or all with --eval-every)"},
      {"encoding", name(&Settings::encoding, "NAME"),
       "Of the text files, as iconv names it (UTF-8 or UTF-16)"},
      {"context", count(&Settings::context, 1, 16 * most_size), "Tokens a sequence"},
      {"batch", count(&Settings::batch, 1, most_size), "Sequences a step, over all ranks"},
      {"micro-batch", count(&Settings::micro_batch, 1, most_size),
       "Sequences a forward pass (a quarter of the batch)"},
      {"no-shuffle", on_or_off(&Settings::no_shuffle), "Read the sequences in order"},
  };
}

}  // namespace lockstep::trainer
