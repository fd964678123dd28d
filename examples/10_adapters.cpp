// 10. Adapters on a module of your own.
//
// `add_adapters` freezes a model, and gives each linear layer two thin matrices to train in place
// of its weight. Only those have gradients and optimizer state, and only those are saved.

#include "lockstep/io/adapters.hpp"

#include <unistd.h>

#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <string>

#include "lockstep/comm/threads.hpp"
#include "lockstep/dist/accumulate.hpp"
#include "lockstep/dist/sharded_model.hpp"
#include "lockstep/optim/adamw.hpp"
#include "tutorial.hpp"

using namespace lockstep;

namespace {

/// It knows nothing of adapters.
struct Regressor : Module {
  Linear& input = add_module<Linear>("input", 2, 64);
  Linear& hidden = add_module<Linear>("hidden", 64, 64);
  Linear& output = add_module<Linear>("output", 64, 1);

  Tensor forward(const Tensor& x) override { return output(tanh(hidden(tanh(input(x))))); }
};

double test_loss(Module& model) {
  const NoGrad no_grad;
  return tutorial::loss_on(model, 1000, {.begin = 0, .end = 200}).item();
}

void lesson() {
  const std::filesystem::path folder =
      std::filesystem::temp_directory_path() / ("lockstep-adapters-" + std::to_string(::getpid()));
  launch(2, [&](auto& comm) {
    manual_seed(1);  // The base is random here. A real one would come from load_weights.
    Regressor model;
    add_adapters(model, {.rank = 4, .targets = {"input", "hidden"}});

    ShardedModel sharded = shard(model, comm, {.stage = 3});
    AdamW optimizer(sharded, {.lr = 0.01});
    for (std::size_t step = 0; step < 150; ++step) {
      optimizer.zero_grad();
      accumulate(model, split_batch(32, 16),
                 [&](const MicroBatch& part) { return tutorial::loss_on(model, step, part); });
      optimizer.step();
    }
    save_adapter(folder, model);  // Every rank calls it. PEFT reads this format too.
  });

  manual_seed(1);
  Regressor model;
  const double before = test_loss(model);
  load_adapter(folder, model);
  const double after = test_loss(model);
  std::filesystem::remove_all(folder);

  std::size_t frozen = 0;
  std::size_t trained = 0;
  for (const Parameter& parameter : model.parameters()) {
    (parameter.frozen() ? frozen : trained) += parameter.numel();
  }
  std::printf("%zu frozen and %zu trained values; loss %.4f without the adapter, %.4f with it\n",
              frozen, trained, before, after);
  tutorial::claim(trained == 4 * (2 + 64) + 4 * (64 + 64),
                  "each adapter has rank * (inputs + outputs) values");
  tutorial::claim(after < before / 4, "the saved adapter cuts the base's loss to under a quarter");
}

}  // namespace

int main() {
  return tutorial::run(lesson);
}
