// 11. Layouts: a pipeline, and a layer that is split between ranks.
//
// ZeRO divides the batch, and sends the model. These two divide the model, and send activations. A
// pipeline gives each rank some of the layers. Tensor parallelism gives each rank a slice of every
// layer. A `Mesh` says how many ranks lie along each axis, and the training loop does not change.

#include <cstdio>
#include <functional>
#include <vector>

#include "lockstep/lockstep.hpp"
#include "tutorial.hpp"

using namespace lockstep;

namespace {

/// Two linear layers. A slice has some hidden units: columns of the first layer, and rows of the
/// second. It needs nothing from the other slices, and the output is the sum of them all.
struct SplitNetwork : Module {
  explicit SplitNetwork(const TensorParallel& ranks) : parallel(ranks) {
    up.split_by_column(parallel);
    down.split_by_row(parallel);
  }

  Tensor forward(const Tensor& x) override {
    return parallel.sum({x}, [this](std::size_t slice, const std::vector<Tensor>& inputs) {
      return down[slice](tanh(up[slice](inputs[0])));
    });
  }

  TensorParallel parallel;
  LinearSlices up{add_module<Linear>("up", 2, 64)};
  LinearSlices down{add_module<Linear>("down", 64, 1)};
};

struct Run {
  std::size_t held = 0;
  std::size_t sent = 0;
  std::vector<double> weights;
};

Run train(Module& model, const std::function<std::size_t()>& bytes_sent) {
  constexpr std::size_t steps = 20;
  AdamW optimizer(model, {.lr = 1e-2});
  const std::size_t before = bytes_sent();
  for (std::size_t step = 0; step < steps; ++step) {
    // `accumulate` keeps several micro-batches in flight, so that all stages are busy. With
    // `forward_loss`, only the last stage needs the model's output, and the others do not wait.
    accumulate(model, split_batch(32, 4), [&](const MicroBatch& samples) {
      const tutorial::Points points = tutorial::points_of(step, samples);
      return forward_loss(model, points.inputs,
                          [&](const Tensor& output) { return mse_loss(output, points.targets); });
    });
    optimizer.clip_grad_norm(1);
    optimizer.step();
  }
  const std::size_t sent = (bytes_sent() - before) / steps;
  return {optimizer.memory_bytes().params, sent, tutorial::weights_of(model, optimizer)};
}

/// The deep network if `slices` is 1, and otherwise the split one. Returns what rank 0 saw.
Run on_mesh(const char* name, int world, const MeshShape& shape, std::size_t slices) {
  std::vector<Run> runs(static_cast<std::size_t>(world));
  launch(world, [&](Comm<Threads>& comm) {
    Mesh mesh(comm, shape);
    const auto run = [&](Module&& model) {
      const ShardedModel sharded = shard(model, mesh, {.stage = 2});
      runs[static_cast<std::size_t>(comm.rank())] = train(model, [&] { return comm.bytes_sent(); });
    };
    manual_seed(0);
    if (slices == 1) {
      run(tutorial::Network(64, 4));
    } else {
      run(SplitNetwork(tensor_parallel(mesh.tensor, slices)));
    }
  });
  std::printf("%-26s  %10zu  %11zu  %016llx\n", name, runs[0].held, runs[0].sent,
              tutorial::fingerprint(runs[0].weights));
  return runs[0];
}

void lesson() {
  const auto nothing = [] { return std::size_t{0}; };
  manual_seed(0);
  tutorial::Network deep(64, 4);
  const Run deep_alone = train(deep, nothing);
  manual_seed(0);
  SplitNetwork split{TensorParallel(4)};  // One thread computes all four slices, in their order.
  const Run split_alone = train(split, nothing);

  std::printf("layout                      bytes held  sent a step  weights\n");
  const Run zero = on_mesh("deep: ZeRO on 2", 2, {}, 1);
  const Run pipeline = on_mesh("deep: a pipeline of 2", 2, {.pipeline = 2}, 1);
  const Run both = on_mesh("deep: 2 stages, ZeRO on 3", 6, {.pipeline = 2}, 1);
  const Run two = on_mesh("split: 4 slices on 2", 2, {.tensor = 2}, 4);
  const Run four = on_mesh("split: 4 slices on 4", 4, {.tensor = 4}, 4);
  std::printf("\n");

  tutorial::claim(pipeline.weights == deep_alone.weights && both.weights == deep_alone.weights,
                  "a pipeline gives the bits of one thread, alone or with ZeRO");
  tutorial::claim(pipeline.held < zero.held && 10 * pipeline.sent < zero.sent,
                  "a stage holds only its layers, and here sends under a tenth of what ZeRO does");
  tutorial::claim(two.weights == split_alone.weights && four.weights == split_alone.weights,
                  "four slices give the same bits on one, two or four ranks");
  tutorial::claim(3 * four.held < split_alone.held, "and each rank holds only its slices");
}

}  // namespace

int main() {
  return tutorial::run(lesson);
}
