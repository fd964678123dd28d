#include "trainer/run/run_writer.hpp"

#include "lockstep/train/latest_weights.hpp"
#include "trainer/hosts/worker.hpp"
#include "trainer/run/model_files.hpp"
#include "trainer/run/record.hpp"
#include "trainer/run/takeover.hpp"
#include "trainer/system/console.hpp"
#include "trainer/system/memory.hpp"

namespace lockstep::trainer {

void RunWriter::connect(TrainOptions& loop) {
  if (saves()) {
    loop.best = out_ / run_files::best;
    loop.source = out_;
    loop.checkpoints = out_ / run_files::checkpoints;
  }
  loop.on_step = [this](const StepRecord& step) {
    step_ = step.number;
    if (journal_) {
      journal_->record(step);
    }
    if (has_checkpoint_ && step.number > 0) {
      replace_earlier_run();
    }
    watch_memory(job_.settings);
  };
  loop.on_validation = [this](const TrainResult& result) {
    if (journal_ && saves()) {
      journal_->complete(result);
      record_.best = result.best;
      write_record(out_, record_);
    }
  };
  loop.before_save = [this] {
    has_checkpoint_ = true;  // Or soon: `replace_earlier_run` waits for it.
    if (journal_) {
      journal_->sync();
    }
  };
}

void RunWriter::start(Trainer& trainer, const Module& model, std::size_t steps_done) {
  trainer_ = &trainer;
  step_ = steps_done;
  ranks_.barrier();
  if (ranks_.rank() != 0) {
    return;
  }
  if (saves()) {
    // Until the record is written, --resume would find no run, or the one that this replaces.
    if (!job_.settings.out.resume) {
      restart_with("overwrite");
    }
    folder_.start(record_);
    restart_with("resume");
    save_configuration(job_, model, out_, folder_.record().has_value());
  }
  journal_.emplace(job_, out_, steps_done);
  if (saves()) {
    folder_.report_set_aside();
  }
}

void RunWriter::save_model(Module& model, RunState ending) {
  if (step_ > 0) {
    PretrainedFormat::save(out_, model, out_);
  }
  if (std::error_code ignored; journal_ && has_weights(out_)) {
    std::filesystem::remove(out_ / carried_file, ignored);
  }
  if (journal_) {
    record_.state = ending;
    record_.step = record_.model_step = step_;
    write_record(out_, record_);
  }
  if (step_ > 0) {
    replace_earlier_run();
  }
}

void RunWriter::record_failure() {
  if (!journal_ || !saves()) {
    return;
  }
  if (is_replacing()) {
    note("The run failed, so what ", job_.settings.out.path.string(),
         " held before is still there");
  }
  record_.state = RunState::failed;
  record_.step = step_;
  try {
    if (current_run(out_) == out_) {
      write_record(out_, record_);
    }
  } catch (const Error& error) {
    note("The failure could not be recorded: ", error.what());
  }
}

void RunWriter::replace_earlier_run() {
  if (!is_replacing()) {
    return;
  }
  trainer_->wait_for_checkpoint();  // The earlier run stays until this one has weights on disk.
  out_ = folder_.path() / "";
  if (journal_) {
    take_over(out_);
    journal_->move_to(out_);
    folder_.report_set_aside();
  }
  ranks_.barrier();
  trainer_->relocate(out_ / run_files::checkpoints, out_ / run_files::best, out_);
}

}  // namespace lockstep::trainer
