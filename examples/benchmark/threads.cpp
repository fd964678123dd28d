// Times every task of a training step on one core, cut as it would be for 1, 16 and 64 threads, and
// prints the speed-up that those tasks allow. That is a model, not a measurement: it leaves out the
// memory bandwidth that cores share, and the cost of moving data between their caches.
//
//   benchmark_threads tiny|small|gpt2|smollm2-256x2|smollm2-1024x1 [THREADS...]

#include <algorithm>
#include <cstdio>
#include <exception>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/lockstep.hpp"
#include "measure.hpp"

namespace {

using namespace lockstep;

/// What the model charges for starting and joining the threads of one op.
constexpr double fork_seconds = 5e-6;

struct OpTimes {
  std::size_t calls = 0;
  std::size_t tasks = 0;
  double seconds = 0;   ///< Of all the tasks, one after another.
  double modelled = 0;  ///< With each task given, in order, to the thread that is free first.
};

class TaskTimer final : public detail::TaskRunner {
 public:
  std::map<std::string, OpTimes> ops;
  double unforked = 0;  ///< Seconds in ops too small to share.

  void run(const detail::Work& work, std::size_t threads,
           const detail::ThreadPool::Body& body) override {
    OpTimes& op = ops[std::string(work.name)];
    std::vector<double> busy(std::max<std::size_t>(threads, 1));
    for (std::size_t task = 0; task < work.tasks; ++task) {
      const double seconds = benchmark::seconds_of([&] { body(task, 0); });
      *std::min_element(busy.begin(), busy.end()) += seconds;
      op.seconds += seconds;
    }
    ++op.calls;
    op.tasks += work.tasks;
    op.modelled += *std::max_element(busy.begin(), busy.end()) + (threads > 1 ? fork_seconds : 0);
    unforked += threads > 1 ? 0 : busy.front();
  }
};

struct Job {
  std::unique_ptr<LanguageModel> model;
  std::size_t context;
  std::size_t batch;
  std::size_t steps;
};

Job job_named(const std::string& name) {
  const auto gpt2 = [](std::size_t layers, std::size_t heads, std::size_t width,
                       std::size_t vocabulary, std::size_t positions) {
    return std::make_unique<GPT2>(GPT2Config{.vocabulary = vocabulary,
                                             .positions = positions,
                                             .width = width,
                                             .layers = layers,
                                             .heads = heads});
  };
  if (name == "tiny") {
    return {gpt2(4, 4, 128, 256, 64), 64, 12, 20};
  }
  if (name == "small") {
    return {gpt2(6, 6, 384, 256, 256), 256, 8, 1};
  }
  if (name == "gpt2") {
    return {gpt2(12, 12, 768, 50257, 1024), 64, 4, 1};
  }
  if (name != "smollm2-256x2" && name != "smollm2-1024x1") {
    detail::fail("choose one of tiny, small, gpt2, smollm2-256x2 and smollm2-1024x1");
  }
  LlamaConfig config{.vocabulary = 49152,
                     .width = 576,
                     .layers = 30,
                     .heads = 9,
                     .key_value_heads = 3,
                     .inner = 1536};
  config.tied_head = true;
  const std::size_t batch = name == "smollm2-256x2" ? 2 : 1;
  return {std::make_unique<Llama>(config), batch == 2 ? 256U : 1024U, batch, 1};
}

/// Prints the table of one number of threads, and returns its modelled seconds.
double report(const TaskTimer& timer, std::size_t threads, double seconds, std::size_t steps) {
  const auto each = [&](double total) { return 1000 * total / static_cast<double>(steps); };
  std::printf("\nCut for %zu threads\n%-22s %8s %10s %10s %10s\n", threads, "op", "calls",
              "tasks/call", "core ms", "model ms");
  double outside = seconds;
  double modelled = 0;
  for (const auto& [name, op] : timer.ops) {
    outside -= op.seconds;
    modelled += op.modelled;
    std::printf("%-22s %8zu %10zu %10.2f %10.2f\n", name.c_str(), op.calls / steps,
                op.tasks / op.calls, each(op.seconds), each(op.modelled));
  }
  std::printf("%-42s %10.2f %10.2f\n", "outside any op", each(outside), each(outside));
  std::printf("%-42s %10.2f %10.2f\n", "step", each(seconds), each(outside + modelled));
  if (threads > 1) {
    std::printf("Serial share, with the ops too small to fork: %.2f%%\n",
                100 * (outside + timer.unforked) / seconds);
  }
  return outside + modelled;
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<std::size_t> counts;
  for (int index = 2; index < argc; ++index) {
    counts.push_back(std::stoul(argv[index]));
  }
  if (counts.empty()) {
    counts = {1, 16, 64};
  }
  launch(1, [&](auto& comm) {
    const Job job = job_named(argc > 1 ? argv[1] : "");
    ShardedOptimizer<AdamW> optimizer(0, *job.model, comm, {.lr = 1e-4});
    std::vector<std::int32_t> tokens(job.batch * job.context);
    for (std::size_t index = 0; index < tokens.size(); ++index) {
      tokens[index] = static_cast<std::int32_t>(Random(1).below(job.model->vocabulary(), index));
    }
    const Tensor ids({job.batch, job.context}, tokens);
    const auto train = [&] {
      for (std::size_t step = 0; step < job.steps; ++step) {
        optimizer.zero_grad();
        accumulate(*job.model, split_batch(job.batch, job.batch),
                   [&](const MicroBatch&) { return job.model->loss(ids, ids); });
        optimizer.clip_grad_norm(1);
        optimizer.step();
      }
    };
    train();
    double first = 0;
    for (const std::size_t threads : counts) {
      TaskTimer timer;
      set_num_threads(threads);
      const detail::Override timed(detail::context().task_runner,
                                   static_cast<detail::TaskRunner*>(&timer));
      const double modelled = report(timer, threads, benchmark::seconds_of(train), job.steps);
      first = first == 0 ? modelled : first;
      std::printf("Modelled speed-up: %.1f\n", first / modelled);
    }
  });
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "benchmark_threads: %s\n", error.what());
  return 1;
}
