#include "trainer/run/journal.hpp"

#include <algorithm>
#include <fstream>

#include "trainer/report/json_text.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/run/log.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {

Journal::Journal(const Job& job, const std::filesystem::path& folder, std::size_t done)
    : job_(job) {
  start_progress(done);
  if (folder.empty()) {
    return;
  }
  path_ = folder / run_files::log;
  const std::size_t kept = done == 0 ? 0 : read_log(path_, done, [this](const StepRecord& step) {
    count(step);
    val_loss_ = step.val_loss ? step.val_loss : val_loss_;
  });
  if (last_.number != done) {
    note((job.settings.out.path / run_files::log).string(), " lacks steps ", last_.number + 1,
         " to ", done);
    last_ = {};
  }
  reopen(kept);
}

void Journal::move_to(const std::filesystem::path& folder) {
  path_ = folder / run_files::log;
  reopen(std::filesystem::file_size(path_));
}

void Journal::complete(const TrainResult& result) {
  if (log_ && last_.number == result.step && result.step > 0 && !last_.val_loss) {
    val_loss_ = last_.val_loss = result.val_loss;
    last_.val_metrics = result.val_metrics;
    reopen(read_log(path_, result.step - 1, {}), line_of(last_));
  }
}

void Journal::record(const StepRecord& step) {
  count(step);
  if (log_) {
    const std::string line = line_of(step);
    log_->append(line);
    events_->add(line);
  }
  val_loss_ = step.val_loss ? step.val_loss : val_loss_;
  // GRPO's loss says little, but in validation it is minus the reward.
  const bool rewarded = job_.objective() == Objective::reward;
  const double held_out = val_loss_.value_or(StepRecord::unknown);
  const std::string held_out_text = fixed_text(rewarded ? 0 - held_out : held_out, 4);
  if (step.number == 0) {
    note("Validation ", rewarded ? "reward" : "loss", " before training: ", held_out_text);
    start_progress(0);  // So that the pace is the steps' own.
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
  tied_steps_ = rewarded && step.metrics.at("tied_groups") == 1 ? tied_steps_ + 1 : 0;
  if (tied_steps_ == std::min<std::size_t>(job_.settings.loop.steps, 10)) {
    note("Warning: in the last ", counted(tied_steps_, "step"),
         " all the answers to a prompt got one reward, so ",
         "nothing was learned. If it is always right, give harder prompts. If it never is, tune it "
         "on some answers first, or give partial credit with a --reward-command");
  }
  if (progress_) {
    progress_->show(step.number, tokens_, step.loss,
                    concat(rewarded ? "  reward " + fixed_text(step.metrics.at("reward"), 4) : "",
                           val_loss_ ? "  val " + held_out_text : ""),
                    step.val_loss.has_value());
  }
}

void Journal::sync() const {
  if (log_) {
    log_->sync();
  }
}

void Journal::close(RunSummary& summary) {
  progress_.reset();
  summary.loss = last_.loss;
  summary.first_metrics = first_metrics_;
  summary.skipped_steps = skipped_;
  summary.step_ms = times_.empty() ? last_.ms : median(times_);
  summary.step_tokens = timed_ > 0 ? tokens_ / timed_ : last_.tokens;
}

double Journal::median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

std::string Journal::line_of(const StepRecord& step) const {
  return json_text(log_line(step, job_.settings.mixed())) + '\n';
}

void Journal::reopen(std::size_t kept, const std::string& more) {
  log_.emplace(path_);
  std::ifstream earlier(path_, std::ios::binary);
  for (std::string line; kept > 0 && std::getline(earlier, line);) {
    log_->append(line + '\n');
    kept -= std::min(kept, line.size() + 1);
  }
  log_->append(more);
  log_->commit();
  events_.emplace(path_.parent_path());
}

void Journal::start_progress(std::size_t done) {
  const Settings& settings = job_.settings;
  progress_.emplace(
      "step", done,
      std::min(settings.loop.steps, settings.loop.stop_after.value_or(settings.loop.steps)));
}

void Journal::count(const StepRecord& step) {
  last_ = step;
  if (step.number == 0) {
    first_metrics_ = step.val_metrics;
  }
  skipped_ += step.skipped ? 1 : 0;
}

}  // namespace lockstep::trainer
