#include "trainer/report/schedule_chart.hpp"

#include <algorithm>

#include "lockstep/plan/layouts.hpp"
#include "trainer/report/numbers.hpp"

namespace lockstep::trainer::html {

std::string schedule_html(std::size_t stages, std::size_t rounds, bool overlap) {
  constexpr std::size_t unit = 16;
  constexpr std::size_t row = 24;
  constexpr std::size_t margin = 60;
  const std::size_t drawn = std::min<std::size_t>(rounds, 32);
  std::string shapes;
  std::size_t end = 0;
  for (const ScheduledPass& pass : pipeline_schedule(stages, drawn, overlap)) {
    const std::size_t left = margin + unit * pass.time.begin;
    const std::size_t top = row * pass.stage;
    end = std::max(end, pass.time.end);
    shapes +=
        concat("<rect x='", left, "' y='", top, "' width='", unit * pass.time.size() - 1,
               "' height='", row - 2, "' fill='", pass.backward ? "#e69f0066" : "#0072b266",
               "'/><text x='", left + 1, "' y='", top + 15, "'>", pass.micro_batch, "</text>\n");
  }
  for (std::size_t stage = 0; stage < stages; ++stage) {
    shapes += concat("<text x='0' y='", row * stage + 15, "'>stage ", stage, "</text>\n");
  }
  return concat("<h2>The pipeline's schedule</h2>\n<p>One step",
                drawn < rounds ? concat(", shortened to ", drawn, " micro-batches") : "",
                ", as it runs if the stages are even: forward passes in blue, and backward passes ",
                "in orange. With ", rounds, " micro-batches, each stage is idle for ",
                fixed_text(100 * pipeline_bubble(stages, rounds), 1),
                "% of it.</p>\n<div class='wide'><svg role='img' aria-label='The schedule' width='",
                margin + unit * end, "' height='", row * stages, "'>\n", shapes, "</svg></div>\n");
}

}  // namespace lockstep::trainer::html
