// 9. Fine-tune a Hugging Face model on several ranks, with validation and resume.
//
//   09_fine_tune MODEL DATA OUT [RANKS [STOP_AFTER]]
//
// MODEL is a folder, or a name in the Hugging Face cache. Stop the program at any point, and run
// it again on any number of ranks: it goes on from its last checkpoint, to the same weights.

#include <cstdio>
#include <exception>
#include <filesystem>
#include <string>
#include <vector>

#include "lockstep/train.hpp"

using namespace lockstep;

namespace {

void fine_tune(const std::vector<std::string>& arguments) {
  const std::filesystem::path out = arguments[2];
  const int world = arguments.size() > 3 ? std::stoi(arguments[3]) : 2;
  constexpr std::size_t steps = 40;

  // The ranks share these. None of them changes, and none holds any weights.
  const ModelSource source = open_model(arguments[0]);
  const Tokens::Split data = read_tokens({arguments[1]}, source.corpus_options()).split(0.1);
  const WindowOptions windows{.context = 32, .batch = 4, .micro_batch = 1};
  const TrainingWindows batches(data.train, windows);
  const HeldOutWindows held_out(data.held_out, windows);

  TrainOptions options{.steps = steps,
                       .schedule = Schedule{.lr = 1e-4, .warmup = 4, .steps = steps},
                       .held_out = &held_out,
                       .eval_every = 10,
                       .best = out / "best",
                       .source = source.folder,
                       .checkpoints = out / "checkpoints",
                       .save_every = 10};
  if (arguments.size() > 4) {
    options.stop_after = std::stoul(arguments[4]);
  }

  launch(world, [&](auto& comm) {
    const auto model = source.build();  // Each rank will read only its own slices of the file.
    ShardedModel sharded = shard(*model, comm, {.stage = 3});
    AdamW optimizer(sharded);

    TrainOptions mine = options;
    mine.on_step = [&](const StepRecord& step) {
      if (step.val_loss && comm.rank() == 0) {
        std::printf("step %2zu: validation loss %.6f\n", step.number, *step.val_loss);
      }
    };
    Trainer trainer(*model, optimizer, comm, batches, mine);
    trainer.resume();  // With no checkpoint yet, it does nothing.
    trainer.run();
    save_pretrained(out, *model, source.folder);
  });
}

}  // namespace

int main(int count, char** arguments) {
  try {
    if (count < 4) {
      throw Error("the arguments are MODEL DATA OUT [RANKS [STOP_AFTER]]");
    }
    fine_tune({arguments + 1, arguments + count});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
