// 5. Accumulation and mixed precision: the same bits on any number of ranks.
//
// Floating-point sums depend on their order. In tutorial 3 the batch was cut into one piece for
// each rank, so the world size set that order, and the last bits with it. `accumulate` turns this
// round: you cut the batch into micro-batches without regard to the ranks. It deals them out, and
// adds their gradients in the order of the list, whoever computed them.
//
// Mixed precision holds and sends the weights in 16 bits. Small updates would vanish at that
// precision, so the owner of each chunk applies them to a float32 master copy.

#include <cstdio>
#include <vector>

#include "lockstep/lockstep.hpp"
#include "tutorial.hpp"

using namespace lockstep;

namespace {

constexpr AdamW::Options options{.lr = 1e-2};

struct Run {
  double loss = 0;
  std::size_t parameter_bytes = 0;
  std::vector<double> weights;
};

/// The one training loop. It does not know how many ranks there are, or whether there are any.
Run train(Module& model, Optimizer& optimizer) {
  // Seven micro-batches of 8 samples and one of 4, which counts half as much in the mean.
  const std::vector<MicroBatch> micro_batches = split_batch(/*batch=*/60, /*micro_batch=*/8);
  const Schedule schedule{.lr = options.lr, .warmup = 10, .steps = 150};

  Run run;
  for (std::size_t step = 0; step < schedule.steps; ++step) {
    run.loss = accumulate(model, micro_batches, [&](const MicroBatch& samples) {
      return tutorial::loss_on(model, step, samples);
    });
    optimizer.clip_grad_norm(1);
    optimizer.set_lr(schedule(step));
    optimizer.step();  // Returns false, and changes no weight, if a 16-bit gradient overflowed.
  }
  run.parameter_bytes = optimizer.memory_bytes().params;
  run.weights = tutorial::weights_of(model, optimizer);
  return run;
}

void show(const char* precision, const char* where, const Run& run) {
  std::printf("%-9s  %-10s  %.6f  %15zu  %016llx\n", precision, where, run.loss,
              run.parameter_bytes, tutorial::fingerprint(run.weights));
}

Run on_ranks(int world, const ShardOptions& sharding) {
  std::vector<Run> ranks(world);
  launch(world, [&](auto& comm) {
    tutorial::Network model;
    ZeroOptimizer<AdamW, 2> optimizer(model, comm, options, sharding);
    ranks[comm.rank()] = train(model, optimizer);
  });
  return ranks[0];
}

void lesson() {
  tutorial::Network model;
  AdamW optimizer(model, options);
  const Run alone = train(model, optimizer);

  // Three ranks take three rounds, and one of them sits out the last. Five take two.
  const Run three = on_ranks(3, {});
  const Run five = on_ranks(5, {});
  const Run bf16_three = on_ranks(3, {.precision = Precision::bf16});
  const Run bf16_five = on_ranks(5, {.precision = Precision::bf16});
  // Gradients can be held in 16 bits too. They are scaled up first, so that small ones survive.
  const Run fp16_three = on_ranks(3, {.precision = Precision::fp16, .half_grads = true});
  const Run fp16_five = on_ranks(5, {.precision = Precision::fp16, .half_grads = true});

  std::printf("precision  trained on  loss      parameter bytes  weights\n");
  show("float32", "one thread", alone);
  show("float32", "3 ranks", three);
  show("float32", "5 ranks", five);
  show("bf16", "3 ranks", bf16_three);
  show("bf16", "5 ranks", bf16_five);
  show("fp16", "3 ranks", fp16_three);
  show("fp16", "5 ranks", fp16_five);
  std::printf("\n");

  tutorial::claim(three.weights == alone.weights && five.weights == alone.weights,
                  "any number of ranks gives the bits of a plain loop on one thread");
  tutorial::claim(
      bf16_three.weights == bf16_five.weights && fp16_three.weights == fp16_five.weights,
      "in 16 bits, too, the world size changes nothing");
  tutorial::claim(2 * bf16_three.parameter_bytes == three.parameter_bytes,
                  "16-bit parameters take half the bytes");
  tutorial::claim(bf16_three.loss < 1.5 * alone.loss && fp16_three.loss < 1.5 * alone.loss,
                  "and learn about as well");
}

}  // namespace

int main() {
  return tutorial::run(lesson);
}
