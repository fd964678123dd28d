#include "trainer/report/summary.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "trainer/report/numbers.hpp"
#include "trainer/report/scores.hpp"
#include "trainer/report/text.hpp"

namespace lockstep::trainer {

double pace_of(const Settings& settings, std::size_t tokens, double ms) {
  const std::size_t full = settings.batching.batch * settings.batching.context;
  return static_cast<double>(tokens > 0 ? tokens : full) * 1000 / ms;
}

double RunSummary::tokens_per_second(const Settings& settings) const {
  return pace_of(settings, step_tokens, step_ms);
}

std::string batch_text(const Job& job) {
  const WindowOptions& batching = job.settings.batching;
  if (!job.packs()) {
    return concat(batching.batch, " x ", batching.context, " tokens");
  }
  return counted(batching.batch, job.classifies()                            ? "text"
                                 : job.prompts                               ? "prompt"
                                 : job.objective() == Objective::preferences ? "pair"
                                                                             : "conversation");
}

std::string placement_text(const Settings& settings) {
  const Layout& layout = settings.layout;
  const bool many = layout.world > 1;
  const Matmul matmul = detail::holds_integers(settings.build.base_type.value_or(BaseType::f32))
                            ? Matmul::fp32
                            : settings.build.matmul;
  const char* processes = many ? " MPI processes, " : " MPI process, ";
  const char* ranks = many ? " ranks, " : " rank, ";
  return concat(
      layout.world, layout.remote ? processes : ranks,
      layout.pipeline > 1 ? concat(layout.pipeline, " pipeline stages, ") : "",
      layout.tensor > 1 ? concat(layout.tensor, " tensor ranks, ") : "",
      layout.slice_count() != layout.tensor ? concat(layout.slice_count(), " slices, ") : "",
      settings.expert_ranks() > 1 ? concat(settings.expert_ranks(), " expert ranks, ") : "",
      layout.zero == 0 ? "DDP" : concat("ZeRO stage ", layout.zero),
      layout.shard_size > 0 && layout.zero > 0 ? concat(" in groups of ", layout.shard_size) : "",
      settings.islands() > 0
          ? concat(", ", settings.islands(), settings.islands() > 1 ? " islands" : " island")
          : "",
      settings.sync_every > 1 ? concat(" that meet every ", settings.sync_every, " steps") : "",
      settings.sharding.compress ? " in int8" : "", ", ", settings.precision(),
      matmul != Matmul::fp32 ? concat(" weights, ", name_of(matmul), " matmul") : "",
      settings.build.recompute ? ", recomputing" : "",
      settings.sharding.offload.empty() ? "" : ", offloading");
}

nlohmann::ordered_json ranks_json(const std::vector<RankBytes>& ranks) {
  nlohmann::ordered_json list = nlohmann::ordered_json::array();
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
  std::vector<std::vector<std::string>> rows{
      {"rank", "parameters", "gradients", "optimizer", "activations", "peak", "sent/step"}};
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

nlohmann::ordered_json summary_json(const Job& job, const RunSummary& summary) {
  const Settings& settings = job.settings;
  nlohmann::ordered_json json{
      {"steps", summary.steps},
      {"resumed_from", summary.resumed_from},
      {"finished", summary.steps >= settings.loop.steps},
      {"skipped_steps", summary.skipped_steps},
      {"loss", summary.loss},
      {"val_loss", summary.val_loss},
      {"best_step",
       summary.best ? nlohmann::ordered_json(summary.best->step) : nlohmann::ordered_json()},
      {"best_val_loss", summary.best ? summary.best->val_loss : StepRecord::unknown},
      {"exact_match", summary.match ? summary.match->share() : StepRecord::unknown},
      {"exact_match_before",
       summary.match_before ? summary.match_before->share() : StepRecord::unknown},
      {"exact_match_records", summary.match.value_or(ExactMatch()).records},
      {"misses", summary.match.value_or(ExactMatch()).misses_json()},
      {"parameters", job.parameters},
      {"trainable_parameters", job.trainable},
      {"world", settings.layout.world},
      {"threads", summary.threads},
      {"stage", settings.layout.zero},
      {"recompute", settings.build.recompute},
      {"matmul", name_of(settings.build.matmul)},
      {"step_ms", summary.step_ms},
      {"tokens_per_s", summary.tokens_per_second(settings)},
      {"peak_resident_bytes", summary.peak_resident},
      {"ranks", ranks_json(summary.ranks)},
      {"out", settings.out.path.empty() ? nlohmann::ordered_json()
                                        : nlohmann::ordered_json(settings.out.path.string())},
      {"sample", summary.prompt + summary.continuation}};
  if (summary.labelling) {
    summary.labelling->add_to(json);
    return json;
  }
  for (const auto& [name, value] : summary.val_metrics) {
    json["val_" + name] = value;
    if (summary.first_metrics.contains(name)) {
      json["val_" + name + "_before"] = summary.first_metrics.at(name);
    }
  }
  return json;
}

std::string summary_text(const Job& job, const RunSummary& summary) {
  const Settings& settings = job.settings;
  std::string text =
      summary.steps <= settings.loop.steps
          ? concat("Step ", summary.steps, " of ", settings.loop.steps)
          : concat("Step ", summary.steps, ", already past --steps ", settings.loop.steps);
  if (std::isfinite(summary.loss)) {
    text += ": loss " + fixed_text(summary.loss, 4);
  }
  if (std::isfinite(summary.val_loss) && !job.prompts) {
    text += ", validation loss " + fixed_text(summary.val_loss, 4);
  }
  text += '\n';
  for (const Score& score : scores_of(job.objective())) {
    // Before DPO the model is its own reference, and has no accuracy.
    const bool has_before = summary.first_metrics.contains(score.metric) &&
                            score.metric != std::string_view("accuracy");
    if (summary.val_metrics.contains(score.metric)) {
      text +=
          concat("Held-out ", score.words, ": ",
                 has_before ? score.text(summary.first_metrics.at(score.metric)) + " before, " : "",
                 score.text(summary.val_metrics.at(score.metric)), has_before ? " after\n" : "\n");
    }
  }
  if (summary.match) {
    text += concat("Exact match on ", counted(summary.match->records, "held-out answer"), ": ",
                   summary.match_before ? summary.match_before->percent() + " before, " : "",
                   summary.match->percent(), summary.match_before ? " after\n" : "\n");
  }
  if (summary.was_better_before()) {
    text += concat(job.classifies()
                       ? concat("The highest accuracy was ",
                                fixed_text(100 * summary.best->val_metrics.at("accuracy"), 1), '%')
                   : job.prompts
                       ? "The highest reward was " + fixed_text(0 - summary.best->val_loss, 4)
                       : "The lowest validation loss was " + fixed_text(summary.best->val_loss, 4),
                   ", at step ", summary.best->step,
                   settings.out.path.empty()
                       ? ""
                       : ". That model is in " + one_line((settings.out.path / "best").string()),
                   '\n');
  }
  if (std::isfinite(summary.step_ms)) {
    const auto pace = static_cast<std::size_t>(summary.tokens_per_second(settings));
    text += concat(fixed_text(summary.step_ms, 1), " ms a step, ", count_text(pace),
                   " tokens a second, ");
  }
  text += size_text(summary.peak_resident) + " resident at most\n\n" + ranks_text(summary.ranks);
  if (summary.labelling) {
    text += '\n' + summary.labelling->text();
  }
  if (!summary.continuation.empty()) {
    text += "\nA sample:\n\n" + printable(summary.prompt + summary.continuation) + '\n';
  }
  return summary.match ? text + summary.match->misses_text() : text;
}

}  // namespace lockstep::trainer
