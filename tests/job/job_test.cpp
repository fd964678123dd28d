// The program's tests, in tests/trainer, cover these in depth. Here they are used with no program.

#include "lockstep/job.hpp"

#include <cstddef>
#include <string>
#include <vector>

#include "support/catch.hpp"
#include "support/temp_folder.hpp"

namespace job_tests {

using namespace lockstep;

const ModelSource small_gpt{
    .config = GPT2Config{.vocabulary = 256, .positions = 4, .width = 4, .layers = 1, .heads = 1}};

/// Four silent steps on a short text in `here`.
JobOptions short_run(const TempFolder& here, const std::string& out) {
  return {.data = {here.write("text.txt", "the otter sleeps, the otter sings, the otter swims")},
          .batch = 3,
          .micro_batch = 1,
          .steps = 4,
          .out = here / out,
          .on_note = {}};
}

Job job_with_data(const JobOptions& options) {
  Job job = make_job(small_gpt, options);
  read_training_data(job);
  return job;
}

RunSummary run_whole(const JobOptions& options) {
  RunFolder folder(options);
  Job job = job_with_data(options);
  fit_into(job, memory_budget(options));
  TrainingRun run(job, folder);
  launch(static_cast<int>(options.world), [&](auto& comm) { run.train(comm); });
  write_report(folder.path(), run.summary());
  return run.summary();
}

TEST_CASE("a run that stops, and resumes on other ranks, ends with the bytes of a whole one") {
  const TempFolder here;
  run_whole(short_run(here, "whole"));
  JobOptions options = short_run(here, "parts");
  options.stop_after = 2;
  run_whole(options);
  CHECK_THROWS_WITH(run_whole(options), contains("Continue it with JobOptions::resume"));

  options.stop_after.reset();
  options.resume = true;
  options.seed = 1;
  CHECK_THROWS_WITH(run_whole(options), contains("JobOptions::seed was 0, but is now 1"));
  options.seed = 0;
  options.world = 2;
  options.zero = 3;
  CHECK(run_whole(options).resumed_from == 2);
  CHECK(file_bytes(here / "parts/model.safetensors") ==
        file_bytes(here / "whole/model.safetensors"));

  std::vector<std::size_t> logged;
  read_log(here / "parts/log.jsonl", 4,
           [&](const StepRecord& step) { logged.push_back(step.number); });
  CHECK(logged == std::vector<std::size_t>{0, 1, 2, 3, 4});
  CHECK_THAT(file_bytes(here / "parts/report.html"), contains("2 ranks, ZeRO stage 3"));
}

TEST_CASE("a run's folder is locked while it is held, and goes if the run never starts") {
  const TempFolder here;
  const JobOptions options = short_run(here, "run");
  {
    const RunFolder held(options);
    CHECK_THROWS_WITH(RunFolder(options), contains("another run is writing"));
  }
  CHECK_FALSE(std::filesystem::exists(here / "run"));
}

TEST_CASE("a job's defaults fill in only what was left out") {
  const TempFolder here;
  JobOptions options = short_run(here, "run");
  options.steps = 0;
  options.lr = 0.5;
  const JobOptions filled = job_with_data(options).options;
  CHECK((filled.context == 4 && filled.batch == 3 && filled.steps == 500));
  CHECK((filled.lr == 0.5 && filled.min_lr == 0.05 && filled.warmup == std::size_t{50}));
}

TEST_CASE("a job takes the lowest stage that fits, or says what it needs") {
  const TempFolder here;
  JobOptions options = short_run(here, "");
  options.out.clear();
  options.world = 2;
  options.zero = JobOptions::auto_zero;
  Job job = job_with_data(options);
  Job crowded = job;
  fit_into(job, {.bytes = std::size_t{1} << 30U});
  CHECK(job.options.zero == 0);
  CHECK_THROWS_WITH(fit_into(crowded, {1024, "the budget"}), contains("but the budget is 1 KiB"));
}

TEST_CASE("a job refuses options that make no run, and calls that are out of order") {
  for (const JobOptions& wrong :
       {JobOptions{.context = 5}, JobOptions{.freeze = {"*"}}, JobOptions{.epochs = -1.0},
        JobOptions{.world = 0}, JobOptions{.world = 3, .pipeline = 2}}) {
    CHECK_THROWS_AS(make_job(small_gpt, wrong), OptionError);
  }
  const Job job = make_job(small_gpt, {});
  CHECK_THROWS_WITH(forecast_job(job), contains("read_training_data"));
  CHECK_THROWS_WITH(launch(2, [&](auto& comm) { const Replica replica(job, comm); }),
                    contains("world is 1, but there are 2 ranks"));
}

}  // namespace job_tests
