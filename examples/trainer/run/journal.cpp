#include "trainer/run/journal.hpp"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <string>

#include "lockstep/data/run_files.hpp"

namespace lockstep::trainer {
namespace {

constexpr std::size_t warming_steps = 2;
constexpr std::size_t most_times = 65536;

std::string log_line(const StepRecord& step, bool mixed) {
  Json line{{"step", step.number},
            {"loss", step.loss},
            {"lr", step.lr},
            {"grad_norm", step.grad_norm},
            {"ms", std::round(step.ms * 1000) / 1000}};
  if (mixed) {
    line["loss_scale"] = step.loss_scale;
    line["skipped"] = step.skipped;
  }
  if (step.skipped) {
    line["reason"] = "the gradients overflowed";
  }
  return json_text(line) + '\n';
}

std::optional<StepRecord> parse_log_line(const std::string& text) {
  const Json line = Json::parse(text, nullptr, false);
  if (!line.is_object() || !line.contains("step") || !line["step"].is_number_unsigned()) {
    return std::nullopt;
  }
  const auto number = [&](const char* key) {
    return line.contains(key) && line[key].is_number() ? line[key].get<double>() : unknown;
  };
  return StepRecord{.number = line["step"].get<std::size_t>(),
                    .lr = number("lr"),
                    .loss = number("loss"),
                    .grad_norm = number("grad_norm"),
                    .skipped = line.contains("skipped") && line["skipped"] == true,
                    .loss_scale = number("loss_scale"),
                    .ms = number("ms")};
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace

std::size_t read_log(const Path& path, std::size_t last,
                     const std::function<void(const StepRecord&)>& visit) {
  std::ifstream file(path, std::ios::binary);
  std::size_t bytes = 0;
  for (std::string text; std::getline(file, text) && !file.eof(); bytes += text.size() + 1) {
    const std::optional<StepRecord> step = parse_log_line(text);
    if (!step || step->number > last) {
      break;
    }
    visit(*step);
  }
  return bytes;
}

Journal::Journal(const Settings& settings, std::size_t done, bool first_rank)
    : mixed_(settings.mixed()) {
  if (!first_rank) {
    return;
  }
  progress_.emplace("step", settings.batch * settings.context, done, settings.last_step());
  if (settings.out.empty()) {
    return;
  }
  const Path path = settings.out / run_files::log;
  std::size_t kept =
      done == 0 ? 0 : read_log(path, done, [this](const StepRecord& step) { count(step); });
  if (last_.number != done) {
    note(path.string(), " lacks steps ", last_.number + 1, " to ", done);
    last_ = {};
  }
  // The log is replaced and not cut short, since a backup may be a hard link to it.
  log_.emplace(path);
  std::ifstream earlier(path, std::ios::binary);
  for (std::string line; kept > 0 && std::getline(earlier, line);) {
    log_->append(line + '\n');
    kept -= std::min(kept, line.size() + 1);
  }
  log_->commit();
}

void Journal::count(const StepRecord& step) {
  last_ = step;
  skipped_ += step.skipped ? 1 : 0;
}

void Journal::record(const StepRecord& step) {
  if (!progress_) {
    return;
  }
  count(step);
  if (log_) {
    log_->append(log_line(step, mixed_));
  }
  if (++timed_ > warming_steps) {
    times_.resize(std::min(timed_ - warming_steps, most_times));
    times_[(timed_ - warming_steps - 1) % most_times] = step.ms;
  }
  if (step.skipped) {
    note("step ", step.number, " was skipped: its gradients overflowed. The loss scale is now ",
         step.loss_scale);
  }
  progress_->show(step.number, step.loss);
}

void Journal::sync() const {
  if (log_) {
    log_->sync();
  }
}

void Journal::close(Summary& summary) {
  progress_.reset();
  summary.loss = last_.loss;
  summary.skipped_steps = skipped_;
  summary.step_ms = times_.empty() ? last_.ms : median(times_);
}

}  // namespace lockstep::trainer
