#include "trainer/report/report.hpp"

#include <cmath>
#include <string>
#include <vector>

#include "lockstep/io/output.hpp"
#include "trainer/report/charts.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/report/schedule.hpp"
#include "trainer/run/journal.hpp"

namespace lockstep::trainer {
namespace {

constexpr const char* page_head = R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --soft: #5b6470; --line: #8884; --tint: #8881 }
@media (prefers-color-scheme: dark) { :root { --soft: #a5adb8 } }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; margin: 0; overflow-wrap: anywhere }
h2 { font-size: 1.1rem; margin: 2rem 0 .3rem }
p { margin: .2rem 0 .6rem; color: var(--soft) } .next { margin-top: 1.2rem }
.tiles { display: flex; flex-wrap: wrap; gap: .6rem; margin: 1rem 0 }
.tiles div { flex: 1 1 8rem; padding: .6rem .8rem; background: var(--tint); border-radius: 6px }
.tiles b { display: block; font-size: 1.3rem; white-space: nowrap }
.curves { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(24rem, 100%), 1fr)) }
figure { margin: .5rem 0 } figcaption { font-weight: 600 }
svg text { font-size: 12px; fill: var(--soft) } .grid { stroke: var(--line) }
polyline { fill: none; stroke: #0072b2; stroke-width: 1.5; stroke-linejoin: round }
circle { fill: #0072b2 } .other polyline { stroke: #e69f00 } .other circle { fill: #e69f00 }
.wide { overflow-x: auto } table { border-collapse: collapse; width: 100% }
th, td { padding: .25rem .5rem; border-bottom: 1px solid var(--line); text-align: left }
th { font-weight: 500; color: var(--soft); white-space: nowrap } td { overflow-wrap: anywhere }
.bars td, .bars th + th { text-align: right; white-space: nowrap }
.bars .bar { width: 40%; min-width: 8rem; text-align: left }
i { display: inline-block; height: .8rem } .key { width: .8rem; margin-right: .3rem }
.c0 { background: #0072b2 } .c1 { background: #e69f00 } .c2 { background: #009e73 }
.c3 { background: #cc79a7 } .c4 { background: #999 }
pre { background: var(--tint); padding: 1rem; white-space: pre-wrap; overflow-wrap: anywhere }
</style>
)";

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

std::string curves_html(const Summary& summary, const Settings& settings) {
  const std::size_t stride = ceil_div(summary.steps + 1, 512);
  Thinned loss(stride);
  Thinned held_out(stride);
  Thinned pace(stride);
  Thinned rate(stride);
  Thinned norm(stride);
  read_log(settings.out / run_files::log, summary.steps, [&](const StepRecord& step) {
    loss.add(step.number, step.loss);
    held_out.add(step.number, step.val_loss.value_or(unknown));
    pace.add(step.number, tokens_per_second(settings, step.tokens, step.ms));
    rate.add(step.number, step.lr);
    norm.add(step.number, step.grad_norm);
  });
  return concat("<div class='curves'>\n",
                curve_chart({.title = "Training loss",
                             .points = loss.points(),
                             .other_name = "validation loss",
                             .other = held_out.points()}),
                curve_chart({"Throughput, in tokens a second", pace.points(), true}),
                curve_chart({"Learning rate", rate.points(), true}),
                curve_chart({"Gradient norm, before clipping", norm.points(), true}), "</div>\n",
                stride > 1 ? concat("<p>Each point is the mean of ", stride, " steps.</p>\n") : "");
}

std::string tiles_html(const Summary& summary, const Settings& settings) {
  std::string html = "<div class='tiles'>";
  const auto tile = [&](const char* name, const std::string& value) {
    html += concat("<div><b>", value, "</b>", name, "</div>");
  };
  const auto figure = [&](const char* name, double value, int decimals) {
    if (std::isfinite(value)) {
      tile(name, fixed_text(value, decimals));
    }
  };
  tile("steps", count_text(summary.steps) + " of " + count_text(settings.steps));
  figure("last loss", summary.loss, 4);
  figure("validation loss", summary.val_loss, 4);
  if (summary.best && summary.best->step != summary.steps) {
    figure(concat("at best, after step ", summary.best->step).c_str(), summary.best->val_loss, 4);
  }
  figure("ms a step", summary.step_ms, 1);
  if (const double pace = tokens_per_second(settings, summary.step_tokens, summary.step_ms);
      std::isfinite(pace)) {
    tile("tokens a second", count_text(static_cast<std::size_t>(pace)));
  }
  tile("peak resident", size_text(summary.peak_resident));
  return html + "</div>\n";
}

std::string memory_html(const Summary& summary) {
  std::vector<Bar> bars;
  for (const RankBytes& rank : summary.ranks) {
    Bar& bar = bars.emplace_back(Bar{concat("rank ", bars.size()), {}});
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

std::string time_html(const Summary& summary) {
  const auto as_text = [](double seconds) {
    return seconds < 10 ? fixed_text(seconds, 2) + " s" : duration_text(seconds);
  };
  std::vector<std::string> phases;
  Bar whole{"run", {}};
  for (const auto& [name, seconds] : summary.phase_seconds) {
    phases.push_back(name);
    whole.parts.push_back(seconds);
  }
  std::vector<Bar> bars;
  bars.reserve(summary.rank_seconds.size());
  for (const std::array<double, 4>& seconds : summary.rank_seconds) {
    bars.push_back({concat("rank ", bars.size()), {seconds.begin(), seconds.end()}});
  }
  return concat(
      "<h2>Where the time went</h2>\n",
      summary.resumed_from > 0 ? concat("<p>Since step ", summary.resumed_from, ".</p>\n") : "",
      bar_table(phases, {whole}, as_text),
      "<p class='next'>While training, with its validations and checkpoints:</p>\n",
      bar_table({"computing", "collectives", "waiting", "disk"}, bars, as_text));
}

std::string settings_html(const Summary& summary, const Settings& settings) {
  std::string html = "<h2>Settings</h2>\n<table>\n";
  const auto row = [&](const char* name, const auto&... parts) {
    html += concat("<tr><th>", name, "</th><td>", escaped(concat(parts...)), "</td></tr>\n");
  };
  row("Model", settings.model);
  for (const Path& path : settings.data) {
    row("Data", path.string());
  }
  if (settings.data.empty()) {
    row("Data", "the library's own sources");
  }
  if (settings.val_fraction > 0) {
    row("Held out",
        settings.val.empty() ? concat("the last ", settings.val_fraction) : settings.val.string());
  }
  for (const std::string& glob : settings.freeze) {
    row("Frozen", glob);
  }
  row("Batch", batch_text(settings), ", in micro-batches of ", settings.micro_batch, "; seed ",
      settings.seed);
  row("Optimizer", settings.optimizer, "; rate ", settings.lr, ", ", settings.schedule, ", warmup ",
      settings.warmup, "; weight decay ", settings.weight_decay, "; clip ", settings.clip);
  if (settings.mixed()) {
    row("Steps skipped for overflow", summary.skipped_steps);
  }
  return html + "</table>\n";
}

}  // namespace

void write_report(const Summary& summary, const Settings& settings) {
  const std::string title = "Lockstep run: " + escaped(settings.given.at("out").back());
  std::string page =
      concat(page_head, "<title>", title, "</title></head><body>\n<h1>", title, "</h1>\n<p>",
             escaped(summary.model), " with ", count_text(summary.parameters), " parameters, on ",
             placement_text(settings), "</p>\n", tiles_html(summary, settings),
             curves_html(summary, settings), memory_html(summary), time_html(summary));
  if (settings.pipeline > 1) {
    page += schedule_html(settings.pipeline, summary.rounds,
                          settings.backend == "mpi" && !settings.no_overlap);
  }
  if (!summary.continuation.empty()) {
    page += concat("<h2>A sample</h2>\n<p>The prompt is in bold.</p>\n<pre><b>",
                   escaped(summary.prompt), "</b>", escaped(summary.continuation), "</pre>\n");
  }
  write_file(settings.out / run_files::report,
             page + settings_html(summary, settings) + "</body></html>\n");
}

}  // namespace lockstep::trainer
