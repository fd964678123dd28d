#include "trainer/report/summary.hpp"

#include <algorithm>
#include <cmath>

#include "trainer/report/numbers.hpp"

namespace lockstep::trainer {
namespace {

Json summary_json(const Summary& summary, const Settings& settings) {
  return {{"steps", summary.steps},
          {"resumed_from", summary.resumed_from},
          {"finished", summary.steps >= settings.steps},
          {"skipped_steps", summary.skipped_steps},
          {"loss", summary.loss},
          {"val_loss", summary.val_loss},
          {"best_step", summary.best ? Json(summary.best->step) : Json()},
          {"best_val_loss", summary.best ? summary.best->val_loss : unknown},
          {"parameters", summary.parameters},
          {"trainable_parameters", summary.trainable},
          {"world", settings.world},
          {"threads", summary.threads},
          {"stage", settings.stage},
          {"recompute", settings.recompute},
          {"step_ms", summary.step_ms},
          {"tokens_per_s", tokens_per_second(settings, summary.step_tokens, summary.step_ms)},
          {"peak_resident_bytes", summary.peak_resident},
          {"ranks", ranks_json(summary.ranks)},
          {"sample", summary.prompt + summary.continuation}};
}

std::string summary_text(const Summary& summary, const Settings& settings) {
  std::string text =
      summary.steps <= settings.steps
          ? concat("Step ", summary.steps, " of ", settings.steps)
          : concat("Step ", summary.steps, ", already past --steps ", settings.steps);
  if (std::isfinite(summary.loss)) {
    text += ": loss " + fixed_text(summary.loss, 4);
  }
  if (std::isfinite(summary.val_loss)) {
    text += ", validation loss " + fixed_text(summary.val_loss, 4);
  }
  text += '\n';
  if (summary.best && summary.best->step != summary.steps && !summary.interrupted) {
    text += concat(
        "The lowest validation loss was ", fixed_text(summary.best->val_loss, 4), ", at step ",
        summary.best->step,
        settings.out.empty()
            ? ""
            : ". That model is in " + (Path(settings.given.at("out").back()) / "best").string(),
        '\n');
  }
  if (std::isfinite(summary.step_ms)) {
    const auto pace =
        static_cast<std::size_t>(tokens_per_second(settings, summary.step_tokens, summary.step_ms));
    text += concat(fixed_text(summary.step_ms, 1), " ms a step, ", count_text(pace),
                   " tokens a second, ");
  }
  text += size_text(summary.peak_resident) + " resident at most\n\n" + ranks_text(summary.ranks);
  if (!summary.continuation.empty()) {
    text += "\nA sample:\n\n" + printable(summary.prompt + summary.continuation) + '\n';
  }
  return text;
}

}  // namespace

void Summary::add(const std::vector<RankFigures>& figures, const std::vector<Phase>& phases) {
  for (const RankFigures& rank : figures) {
    ranks.push_back(rank.bytes);
    rank_seconds.push_back(rank.seconds);
    peak_resident = std::max(peak_resident, rank.peak_resident);
  }
  for (const Phase& phase : phases) {
    phase_seconds.emplace_back(phase.name, phase.seconds);
  }
}

double tokens_per_second(const Settings& settings, std::size_t tokens, double ms) {
  return static_cast<double>(tokens > 0 ? tokens : settings.batch * settings.context) * 1000 / ms;
}

std::string batch_text(const Settings& settings) {
  return settings.conversations
             ? concat(settings.batch, settings.batch == 1 ? " conversation" : " conversations")
             : concat(settings.batch, " x ", settings.context, " tokens");
}

std::string placement_text(const Settings& settings) {
  const bool many = settings.world > 1;
  const char* processes = many ? " MPI processes, " : " MPI process, ";
  const char* threads = many ? " threads, " : " thread, ";
  return concat(settings.world, settings.backend == "mpi" ? processes : threads,
                settings.pipeline > 1 ? concat(settings.pipeline, " pipeline stages, ") : "",
                settings.tensor > 1 ? concat(settings.tensor, " tensor ranks, ") : "",
                settings.stage == 0 ? "DDP" : concat("ZeRO stage ", settings.stage),
                settings.shard_size > 0 && settings.stage > 0
                    ? concat(" in groups of ", settings.shard_size)
                    : "",
                ", ", settings.precision, settings.recompute ? ", recomputing" : "",
                settings.offload.empty() ? "" : ", offloading");
}

Json ranks_json(const std::vector<RankBytes>& ranks) {
  Json list = Json::array();
  for (const RankBytes& rank : ranks) {
    list.push_back({{"params", rank.memory.params},
                    {"grads", rank.memory.grads},
                    {"optimizer", rank.memory.optimizer},
                    {"activations", rank.memory.activations},
                    {"buffers", rank.memory.buffers},
                    {"peak", rank.peak},
                    {"sent", rank.sent}});
  }
  return list;
}

std::string ranks_text(const std::vector<RankBytes>& ranks) {
  constexpr std::size_t most_rows = 8;
  Table rows{{"rank", "parameters", "gradients", "optimizer", "activations", "peak", "sent/step"}};
  for (std::size_t index = 0; index < ranks.size(); ++index) {
    const auto& [memory, peak, sent] = ranks[index];
    if (index + 1 < most_rows || index + 1 == ranks.size()) {
      rows.push_back({std::to_string(index), size_text(memory.params), size_text(memory.grads),
                      size_text(memory.optimizer), size_text(memory.activations), size_text(peak),
                      size_text(sent)});
    } else if (index + 1 == most_rows) {
      rows.push_back({"..."});
    }
  }
  return table_text(rows);
}

void print_summary(const Summary& summary, const Settings& settings) {
  if (settings.json) {
    print_json(summary_json(summary, settings));
  } else {
    print(summary_text(summary, settings));
  }
}

}  // namespace lockstep::trainer
