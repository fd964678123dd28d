// The Trainer's checkpoints on a disk that is slow or faulty. This file stands in for fsync(2).

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <string>
#include <thread>
#include <vector>

#include "lockstep/comm/threads.hpp"
#include "lockstep/dist/zero.hpp"
#include "lockstep/io/hugging_face/pretrained.hpp"
#include "lockstep/optim/adamw.hpp"
#include "lockstep/train/trainer.hpp"
#include "lockstep/train/windows.hpp"
#include "support/catch.hpp"
#include "support/temp_folder.hpp"

namespace background_save_tests {

using namespace lockstep;

enum class Disk : std::uint8_t { working, stalled, broken };
std::atomic<Disk> disk = Disk::working;

extern "C" int fsync_on_this_disk(int descriptor) __asm__("fsync");

/// A stall that nothing ends becomes a failure, so that a test which waits in vain does not hang.
extern "C" int fsync_on_this_disk(int descriptor) {
  for (int waited = 0; disk == Disk::stalled && waited < 30'000; ++waited) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  if (disk != Disk::working) {
    errno = EIO;
    return -1;
  }
  return static_cast<int>(::syscall(SYS_fsync, descriptor));
}

struct Ending {
  std::string error;
  bool checkpoint_failed = false;
  std::size_t checkpoints = 0;  ///< At the moment when `run` ended.
};

/// Trains on two ranks, of which the first calls `on_step`. Returns how each rank's run ended.
std::vector<Ending> train(const std::filesystem::path& folder, TrainOptions options,
                          const std::function<void(std::size_t)>& on_step) {
  const TrainingWindows data(Tokens::from_bytes("the crane stands, the crane stalks"),
                             {.context = 4, .batch = 2, .micro_batch = 1});
  options.checkpoints = folder;
  std::vector<Ending> endings(2);
  const auto program = [&](Comm<Threads>& comm) {
    GPT2 model({.vocabulary = 128, .positions = 4, .width = 4, .layers = 1, .heads = 1});
    ZeroOptimizer<AdamW, 2> optimizer(model, comm);
    TrainOptions own = options;
    if (comm.rank() == 0) {
      own.on_step = [&](const StepRecord& step) { on_step(step.number); };
    }
    Trainer trainer(model, optimizer, comm, data, own);
    Ending& mine = endings[static_cast<std::size_t>(comm.rank())];
    try {
      trainer.run();
      mine.checkpoints = list_checkpoints(folder).size();
    } catch (const Error& error) {
      mine = {error.what(), dynamic_cast<const CheckpointFailed*>(&error) != nullptr,
              list_checkpoints(folder).size()};
    }
  };
  try {
    launch(2, program);
  } catch (const Error& error) {
    endings[1].error = error.what();  // It was left alone in a step.
  }
  disk = Disk::working;
  return endings;
}

TEST_CASE("steps go on while a checkpoint waits for the disk, and it holds its own step's state") {
  const TempFolder here;
  train(here / "stopped", {.steps = 3}, [](std::size_t) {});
  std::filesystem::create_directory(here / "run");  // Making it would wait for the disk too.
  std::size_t published_early = 0;
  disk = Disk::stalled;
  const auto endings = train(here / "run", {.steps = 5, .save_every = 3}, [&](std::size_t step) {
    if (step == 5) {
      published_early = list_checkpoints(here / "run").size();
      disk = Disk::working;
    }
  });
  CHECK(published_early == 0);
  for (const Ending& ending : endings) {
    CHECK(ending.error.empty());
    CHECK(ending.checkpoints == 2);
  }
  for (const char* file : {"manifest.json", "part-00000.bin", "part-00001.bin"}) {
    CHECK((file_bytes(here / "run/000001-step-3" / file) ==
           file_bytes(here / "stopped/000001-step-3" / file)));
  }
}

TEST_CASE("a save that fails in the background ends the run on all ranks, and removes nothing") {
  const std::size_t steps = GENERATE(4, 1'000'000);  // It is the last save, or it is not.
  const TempFolder here;
  // Called once the save before is over, so it is the second save that fails.
  const auto break_disk = [&] {
    if (!list_checkpoints(here.path()).empty()) {
      disk = Disk::broken;
    }
  };
  const TrainOptions options{.steps = steps, .save_every = 2, .keep = 1, .before_save = break_disk};
  const auto endings = train(here.path(), options, [](std::size_t) {});
  for (const Ending& ending : endings) {
    CHECK(ending.checkpoint_failed);
    CHECK_THAT(ending.error, contains("cannot sync"));
  }
  CHECK(list_checkpoints(here.path()) == std::vector{here / "000001-step-2"});
}

TEST_CASE("a run that throws on one rank first finishes the checkpoint that it began") {
  const TempFolder here;
  disk = Disk::stalled;
  const auto endings = train(here.path(), {.steps = 9, .save_every = 2}, [](std::size_t step) {
    if (step == 3) {
      disk = Disk::working;
      throw Error("the log is gone");
    }
  });
  CHECK(endings[0].error == "the log is gone");
  CHECK(endings[0].checkpoints == 1);
}

}  // namespace background_save_tests
