#include "trainer/cli/flag_values.hpp"

namespace lockstep::trainer {

std::vector<Flag> output_flags(Settings& into) {
  using namespace values;
  return {
      {"out", name(into.out.path, "PATH"),
       "Where to write the run, predictions, tokens or export (train: a new folder in runs/)"},
      {"no-save", on_or_off(into.out.no_save), "Write nothing, as for a benchmark"},
      {"overwrite", on_or_off(into.out.overwrite), "Replace what --out holds"},
      {"save-every", count(into.loop.save_every, 1, most_steps),
       "Steps between checkpoints (one every ten minutes, or each minute with --hosts)"},
      {"keep-checkpoints", count(into.loop.keep, 1, most_steps),
       "How many of the newest to keep (2)"},
      {"stop-after", count(into.loop.stop_after, 1, most_steps),
       "Save and stop once this step is done"},
      {"resume", on_or_off(into.out.resume), "Continue the run in --out, or start it"},
      {"trace", name(into.out.trace, "FILE"), "Write a timeline for Perfetto"},
      {"config", name(into.config, "FILE"), "Read flags from a TOML file"},
      {"json", on_or_off(into.out.json), "Print one JSON object"},
  };
}

}  // namespace lockstep::trainer
