#include "trainer/run/checkpoints.hpp"

#include "trainer/run/run_folder.hpp"

namespace lockstep::trainer {

Checkpoints::Checkpoints(Replica& replica, const Recipe& recipe)
    : replica_(replica), settings_(replica.job.settings), recipe_(recipe) {}

std::size_t Checkpoints::load() {
  const Path folder = settings_.out / checkpoints_name;
  const std::optional<Checkpoint> loaded =
      load_checkpoint(folder, *replica_.model, *replica_.optimizer);
  if (!loaded) {
    fail("the checkpoints in ", folder.string(), " were removed while the run started");
  }
  if (replica_.is_first()) {
    for (const std::string& damage : loaded->skipped) {
      note(damage);
    }
    note("Resuming after step ", loaded->info.step, ", from ", loaded->path.string());
  }
  return loaded->info.step;
}

void Checkpoints::save(std::size_t step) {
  if (settings_.out.empty()) {
    return;
  }
  save_checkpoint(settings_.out / checkpoints_name, *replica_.model, *replica_.optimizer,
                  {.step = step, .data_position = step * settings_.batch, .notes = recipe_});
  unsaved_ = {};
}

bool Checkpoints::due_after(std::size_t step) const {
  return step == settings_.last_step() ||
         (settings_.save_every && step % *settings_.save_every == 0);
}

bool Checkpoints::overdue() const {
  return !settings_.out.empty() && !settings_.save_every && unsaved_.seconds() > 600;
}

}  // namespace lockstep::trainer
