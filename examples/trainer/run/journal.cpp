#include "trainer/run/journal.hpp"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <string>

#include "lockstep/data/run_files.hpp"
#include "trainer/report/numbers.hpp"

namespace lockstep::trainer {
namespace {

constexpr std::size_t warming_steps = 2;
constexpr std::size_t most_times = 65536;
constexpr const char* initial_key = "initial_val_loss";

Json log_line(const StepRecord& step, bool mixed) {
  if (step.number == 0) {
    return {{"step", 0}, {"val_loss", step.val_loss.value_or(unknown)}};
  }
  Json line{{"step", step.number},
            {"loss", step.loss},
            {"lr", step.lr},
            {"grad_norm", step.grad_norm},
            {"ms", std::round(step.ms * 1000) / 1000},
            {"tokens", step.tokens}};
  if (step.val_loss) {
    line["val_loss"] = *step.val_loss;
  }
  if (mixed) {
    line["loss_scale"] = step.loss_scale;
    line["skipped"] = step.skipped;
  }
  if (step.skipped) {
    line["reason"] = "the gradients overflowed";
  }
  return line;
}

double number_in(const Json& line, const char* key) {
  return line.contains(key) && line[key].is_number() ? line[key].get<double>() : unknown;
}

StepRecord step_in(const Json& line) {
  StepRecord step{.number = line["step"].get<std::size_t>(),
                  .lr = number_in(line, "lr"),
                  .loss = number_in(line, "loss"),
                  .grad_norm = number_in(line, "grad_norm"),
                  .skipped = line.contains("skipped") && line["skipped"] == true,
                  .loss_scale = number_in(line, "loss_scale"),
                  .ms = number_in(line, "ms")};
  if (line.contains("tokens") && line["tokens"].is_number_unsigned()) {
    step.tokens = line["tokens"];
  }
  if (line.contains("val_loss")) {
    step.val_loss = number_in(line, "val_loss");
  }
  return step;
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
    const Json line = Json::parse(text, nullptr, false);
    if (!line.is_object() || !line.contains("step") || !line["step"].is_number_unsigned() ||
        line["step"] > last) {
      break;
    }
    if (line.contains(initial_key)) {
      visit({.number = 0, .val_loss = number_in(line, initial_key)});
    }
    visit(step_in(line));
  }
  return bytes;
}

Journal::Journal(const Settings& settings, std::size_t done, bool first_rank)
    : settings_(settings) {
  if (!first_rank) {
    return;
  }
  progress_.emplace("step", done, settings.last_step());
  if (settings.out.empty()) {
    return;
  }
  const Path path = settings.out / run_files::log;
  std::size_t kept = done == 0 ? 0 : read_log(path, done, [this](const StepRecord& step) {
    count(step);
    val_loss_ = step.val_loss ? step.val_loss : val_loss_;
  });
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
  if (log_ && (step.number > 0 || settings_.logs_step_zero)) {
    Json line = log_line(step, settings_.mixed());
    if (step.number == 1 && val_loss_ && !settings_.logs_step_zero) {
      line[initial_key] = *val_loss_;
    }
    log_->append(json_text(line) + '\n');
  }
  val_loss_ = step.val_loss ? step.val_loss : val_loss_;
  if (step.number == 0) {
    note("Validation loss before training: ", fixed_text(val_loss_.value_or(unknown), 4));
    progress_.emplace("step", 0, settings_.last_step());  // So that the pace is the steps' own.
    return;
  }
  tokens_ += step.tokens;
  if (++timed_ > warming_steps) {
    times_.resize(std::min(timed_ - warming_steps, most_times));
    times_[(timed_ - warming_steps - 1) % most_times] = step.ms;
  }
  if (step.skipped) {
    note("step ", step.number, " was skipped: its gradients overflowed. The loss scale is now ",
         step.loss_scale);
  }
  progress_->show(step.number, tokens_, step.loss,
                  val_loss_ ? "  val " + fixed_text(*val_loss_, 4) : "", step.val_loss.has_value());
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
  summary.step_tokens = timed_ > 0 ? tokens_ / timed_ : last_.tokens;
}

}  // namespace lockstep::trainer
