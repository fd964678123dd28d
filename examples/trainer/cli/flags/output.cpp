#include "trainer/cli/flag_values.hpp"

namespace lockstep::trainer {

std::vector<Flag> output_flags() {
  using namespace values;
  return {
      {"out", name(&Settings::out, "PATH"),
       "Where to write the run, the tokens or the export (train: a new folder in runs/)"},
      {"no-save", on_or_off(&Settings::no_save), "Write nothing, as for a benchmark"},
      {"overwrite", on_or_off(&Settings::overwrite), "Replace what --out holds"},
      {"save-every", count(&Settings::save_every, 1, most_steps),
       "Steps between checkpoints (one every ten minutes)"},
      {"keep-checkpoints", count(&Settings::keep_checkpoints, 1, most_steps),
       "How many of the newest to keep (2)"},
      {"stop-after", count(&Settings::stop_after, 1, most_steps),
       "Save and stop once this step is done"},
      {"resume", on_or_off(&Settings::resume), "Continue the run in --out, or start it"},
      {"trace", name(&Settings::trace, "FILE"), "Write a timeline for Perfetto"},
      {"config", name(&Settings::config, "FILE"), "Read flags from a TOML file"},
      {"json", on_or_off(&Settings::json), "Print one JSON object"},
  };
}

}  // namespace lockstep::trainer
