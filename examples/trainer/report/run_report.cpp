#include "trainer/report/run_report.hpp"

#include <cmath>
#include <cstddef>
#include <string>
#include <vector>

#include "lockstep/data/portable_path.hpp"
#include "lockstep/io/hugging_face/hub_cache.hpp"
#include "lockstep/nn/adapters.hpp"
#include "trainer/report/charts.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/report/page.hpp"
#include "trainer/report/schedule_chart.hpp"
#include "trainer/report/scores.hpp"
#include "trainer/run/log.hpp"

namespace lockstep::trainer {

namespace html {

namespace {

/// The mean of each run of `stride` steps, so that a long run's page stays small.
class Thinned {
 public:
  explicit Thinned(std::size_t stride) : stride_(stride) {}

  void add(std::size_t step, double value) {
    if (!std::isfinite(value)) {
      return;
    }
    if (points_.empty() || ceil_div(step, stride_) != run_) {
      run_ = ceil_div(step, stride_);
      count_ = 0;
      points_.emplace_back();
    }
    Point& mean = points_.back();
    mean.step = static_cast<double>(step);
    mean.value += (value - mean.value) / ++count_;
  }

  const std::vector<Point>& points() const { return points_; }

 private:
  std::size_t stride_;
  std::size_t run_ = 0;
  double count_ = 0;
  std::vector<Point> points_;
};

std::string curves_html(const Job& job, const RunSummary& summary,
                        const std::filesystem::path& log) {
  const std::size_t stride = ceil_div(summary.steps + 1, 512);
  Thinned loss(stride);
  Thinned held_out(stride);
  Thinned pace(stride);
  Thinned rate(stride);
  Thinned norm(stride);
  Thinned score(stride);
  Thinned held_out_score(stride);
  const std::vector<Score> scores = scores_of(job.objective());
  const auto score_in = [&](const Metrics& metrics) {
    const auto found = scores.empty() ? metrics.end() : metrics.find(scores[0].metric);
    return found == metrics.end() ? StepRecord::unknown : found->second;
  };
  read_log(log, summary.steps, [&](const StepRecord& step) {
    score.add(step.number, score_in(step.metrics));
    held_out_score.add(step.number, score_in(step.val_metrics));
    loss.add(step.number, step.loss);
    held_out.add(step.number,
                 job.prompts ? StepRecord::unknown : step.val_loss.value_or(StepRecord::unknown));
    pace.add(step.number, pace_of(job.settings, step.tokens, step.ms));
    rate.add(step.number, step.lr);
    norm.add(step.number, step.grad_norm);
  });
  return concat("<div class='curves'>\n",
                scores.empty() ? ""
                               : curve_chart({.title = concat("Training ", scores[0].words),
                                              .points = score.points(),
                                              .other_name = "held out",
                                              .other = held_out_score.points()}),
                curve_chart({.title = "Training loss",
                             .points = loss.points(),
                             .other_name = "validation loss",
                             .other = held_out.points()}),
                curve_chart({"Throughput, in tokens a second", pace.points(), true}),
                curve_chart({"Learning rate", rate.points(), true}),
                curve_chart({"Gradient norm, before clipping", norm.points(), true}), "</div>\n",
                stride > 1 ? concat("<p>Each point is the mean of ", stride, " steps.</p>\n") : "");
}

std::string tiles_html(const Job& job, const RunSummary& summary) {
  const Settings& settings = job.settings;
  std::string html = "<div class='tiles'>";
  const auto tile = [&](const char* name, const std::string& value) {
    html += concat("<div><b>", value, "</b>", name, "</div>");
  };
  const auto figure = [&](const char* name, double value, int decimals) {
    if (std::isfinite(value)) {
      tile(name, fixed_text(value, decimals));
    }
  };
  tile("steps", count_text(summary.steps) + " of " + count_text(settings.loop.steps));
  figure("last loss", summary.loss, 4);
  figure("validation loss", job.prompts ? StepRecord::unknown : summary.val_loss, 4);
  for (const Score& score : scores_of(job.objective())) {
    if (summary.val_metrics.contains(score.metric)) {
      tile(concat("held-out ", score.words).c_str(),
           score.text(summary.val_metrics.at(score.metric)));
    }
  }
  if (summary.labelling) {
    figure("accuracy", summary.labelling->score.metrics.at("accuracy"), 3);
  } else if (summary.was_better_before()) {
    figure(concat("at best, after step ", summary.best->step).c_str(),
           job.prompts ? 0 - summary.best->val_loss : summary.best->val_loss, 4);
  }
  if (summary.match_before) {  // The misses are the user's data, so the page leaves them out.
    tile("exact match before", summary.match_before->percent());
  }
  if (summary.match) {
    tile(concat("exact match, of ", summary.match->records).c_str(), summary.match->percent());
  }
  figure("ms a step", summary.step_ms, 1);
  if (const double pace = summary.tokens_per_second(settings); std::isfinite(pace)) {
    tile("tokens a second", count_text(static_cast<std::size_t>(pace)));
  }
  tile("peak resident", size_text(summary.peak_resident));
  return html + "</div>\n";
}

std::string memory_html(const RunSummary& summary, const Settings& settings) {
  std::vector<Bar> bars;
  for (const RankBytes& rank : summary.ranks) {
    const std::size_t stage = bars.size() * settings.layout.pipeline / summary.ranks.size();
    Bar& bar = bars.emplace_back(Bar{
        concat("rank ", bars.size(), settings.layout.pipeline > 1 ? concat(", stage ", stage) : ""),
        {}});
    const MemoryBytes& held = rank.memory;
    for (const std::size_t bytes :
         {held.params, held.grads, held.optimizer, held.activations, held.buffers}) {
      bar.parts.push_back(static_cast<double>(bytes));
    }
  }
  const RankBytes& first = summary.ranks.front();
  return concat("<h2>Memory by rank</h2>\n<p>Parameters, gradients and optimizer state between ",
                "steps; activations and buffers at their most. Rank 0 held at most ",
                size_text(first.peak), " at once, and sent ", size_text(first.sent),
                " a step.</p>\n",
                bar_table({"parameters", "gradients", "optimizer", "activations", "buffers"}, bars,
                          [](double bytes) { return size_text(static_cast<std::size_t>(bytes)); }));
}

std::string time_html(const RunSummary& summary) {
  const auto as_text = [](double seconds) {
    return seconds < 10 ? fixed_text(seconds, 2) + " s" : duration_text(seconds);
  };
  std::vector<std::string> phases;
  Bar whole{"run", {}};
  for (const lockstep::Phase& phase : summary.phases) {
    phases.push_back(phase.name);
    whole.parts.push_back(phase.seconds);
  }
  std::vector<Bar> bars;
  bars.reserve(summary.rank_seconds.size());
  for (const ActivitySeconds& seconds : summary.rank_seconds) {
    bars.push_back({concat("rank ", bars.size()), {seconds.begin(), seconds.end()}});
  }
  return concat(
      "<h2>Where the time went</h2>\n",
      summary.resumed_from > 0 ? concat("<p>Since step ", summary.resumed_from, ".</p>\n") : "",
      bar_table(phases, {whole}, as_text),
      "<p class='next'>While training, with its validations and checkpoints:</p>\n",
      bar_table({"computing", "collectives", "waiting", "disk"}, bars, as_text));
}

/// A report may be uploaded with its model, so it names each file without the way to it.
std::string settings_html(const Job& job, const RunSummary& summary) {
  const Settings& settings = job.settings;
  std::string html = "<h2>Settings</h2>\n<table>\n";
  const auto row = [&](const char* name, const auto&... parts) {
    html += concat("<tr><th>", name, "</th><td>", escaped(concat(parts...)), "</td></tr>\n");
  };
  row("Model", is_hub_name(job.model.name) || job.model.name.empty() ? job.model.name
                                                                     : last_name(job.model.name));
  if (job.objective() != Objective::likelihood) {
    row("Objective", objective_text(job));
  }
  if (settings.adapts()) {
    const AdapterOptions& adapters = settings.adapters;
    row("Adapters", "LoRA of rank ", adapters.rank, " and alpha ", adapters.alpha_or_default(),
        ", with ", count_text(job.trainable), " parameters, on a frozen base in ",
        name_of(settings.build.base_type.value_or(BaseType::f32)));
  }
  for (const std::filesystem::path& path : settings.data) {
    row("Data", last_name(path));
  }
  if (settings.data.empty()) {
    row("Data", job.data.before_split.name());
  }
  if (const DatasetPart& part = job.data.held_out; !part.empty()) {
    row("Held out", count_text(job.packs() ? part.examples.size() : part.tokens.size()),
        job.classifies() ? " texts"
        : job.prompts    ? " prompts"
        : job.packs()    ? " conversations"
                         : " tokens",
        settings.reading.validation.empty() ? "" : " in " + last_name(settings.reading.validation));
  }
  for (const std::string& glob : settings.build.freeze) {
    row("Frozen", glob);
  }
  row("Batch", batch_text(job), ", in micro-batches of ", settings.batching.micro_batch, "; seed ",
      settings.build.seed);
  row("Optimizer", name_of(settings.optimizer.kind), "; rate ", settings.schedule.lr, ", ",
      settings.decay, ", warmup ", settings.schedule.warmup, "; weight decay ",
      settings.optimizer.weight_decay, "; clip ", settings.loop.clip);
  if (settings.mixed()) {
    row("Steps skipped for overflow", summary.skipped_steps);
  }
  return html + "</table>\n";
}

std::string report_page(const Job& job, const RunSummary& summary,
                        const std::filesystem::path& log) {
  const Settings& settings = job.settings;
  const std::string title =
      "Lockstep run: " + escaped(settings.out.path.empty() ? "" : last_name(settings.out.path));
  std::string page =
      concat(page_head, "<title>", title, "</title></head><body>\n<h1>", title, "</h1>\n<p>",
             escaped(job.model.description()), " with ", count_text(job.parameters),
             " parameters, on ", placement_text(settings), "</p>\n", tiles_html(job, summary),
             curves_html(job, summary, log), summary.labelling ? summary.labelling->html() : "",
             memory_html(summary, settings), time_html(summary));
  if (settings.layout.pipeline > 1) {
    page += schedule_html(settings.layout.pipeline, job.rounds(),
                          settings.layout.remote && settings.sharding.overlap != Overlap::off);
  }
  // The prompt is the user's data, and so may be the answer to it.
  if (!summary.continuation.empty() && !job.conversations()) {
    page += concat("<h2>A sample</h2>\n<pre>", escaped(summary.continuation), "</pre>\n");
  }
  return page + settings_html(job, summary) + "</body></html>\n";
}

}  // namespace

}  // namespace html

std::filesystem::path write_report(const std::filesystem::path& folder, const Job& job,
                                   const RunSummary& summary) {
  OutputFolder out(folder);
  out.write(run_files::report, html::report_page(job, summary, folder / run_files::log));
  return out.commit();
}

}  // namespace lockstep::trainer
