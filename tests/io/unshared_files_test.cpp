// Saving and loading when only rank 0 sees the folder. layouts_backends_test.cpp does so on meshes.

#include "io/runs.hpp"
#include "lockstep/io/adapters.hpp"

namespace unshared_files_test {

using namespace lockstep;
using namespace lockstep::testing;

constexpr CommOptions unshared{.timeout = 60, .shared_files = false};

Path seen_by(const TestComm& comm, const Path& folder) {
  return comm.rank() == 0 ? folder : Path(no_such_folder);
}

/// Each rank's half of an array fills more than one window.
struct Wide : Module {
  static constexpr std::size_t count = 600'000;
  static constexpr std::size_t bytes = 4 * count;

  void train_step(Optimizer& optimizer) {
    accumulate(*this, split_batch(2, 1),
               [&](const MicroBatch&) { return call([&] { return sum(weight * weight); }); });
    optimizer.step();
  }

  Parameter& weight = add_parameter("weight", Parameter({count}, Init::normal(0, 1)));
};

TEST_CASE("a save sends rank 0 only what it lacks, and a load needs no more than a window") {
  const int stage = GENERATE(int{under_ddp}, 0, 2, 3);
  // Of the weights and AdamW's two moments, how many are sharded.
  const std::size_t sharded = stage == 3 ? 3 : stage == 2 ? 2 : 0;
  const TempFolder folder;
  const auto save = [&](TestComm& comm) {
    Wide model;
    const Placed<AdamW> optimizer({2, stage}, model, comm);
    model.train_step(*optimizer);
    comm.barrier();
    const std::size_t before = comm.bytes_sent();
    save_checkpoint(seen_by(comm, folder / "saved"), model, *optimizer);
    const std::size_t between = comm.bytes_sent();
    save_weights(seen_by(comm, folder / "first"), model);
    return std::vector{between - before, comm.bytes_sent() - between};
  };
  const auto sent = results_of(2, save, unshared);
  CHECK(sent[0] == std::vector<std::size_t>{0, 0});
  CHECK(sent[1] == std::vector{sharded * Wide::bytes / 2, stage == 3 ? Wide::bytes / 2 : 0});

  const auto resume = [&](TestComm& comm) {
    Wide model;
    const Placed<AdamW> optimizer({2, 3, {.offload = folder.path()}}, model, comm);
    reset_peak_memory();
    load_checkpoint(seen_by(comm, folder / "saved"), model, *optimizer);
    const std::size_t buffers = memory_usage().highest.buffers;
    model.train_step(*optimizer);
    save_weights(seen_by(comm, folder / "resumed"), model);
    return std::vector{buffers};
  };
  for (const auto& peak : results_of(2, resume, unshared)) {
    CHECK(peak[0] <= 2 * detail::file_window_bytes);  // The window, and its copy in the post.
  }
  Wide model;
  AdamW optimizer(model);
  load_checkpoint(folder / "saved", model, optimizer);
  save_weights(folder / "read", model);
  CHECK((file_bytes(folder / "read") == file_bytes(folder / "first")));
  model.train_step(optimizer);
  save_weights(folder / "alone", model);
  CHECK((file_bytes(folder / "alone") == file_bytes(folder / "resumed")));
}

TEST_CASE("without shared files, every rank hears of rank 0's errors and of damage") {
  const TempFolder folder;
  const auto program = [&](TestComm& comm) {
    Net net;
    const Placed<AdamW> optimizer({3, 3}, net, comm);
    const Path mine = seen_by(comm, folder.path());
    save_checkpoint(mine, net, *optimizer, {.step = 1, .notes = {{"kept", "yes"}}});
    const Path newest = save_checkpoint(mine, net, *optimizer, {.step = 2});
    if (comm.rank() == 0) {
      std::filesystem::resize_file(newest / "part-00002.bin", 5);
    }
    const Checkpoint found = load_checkpoint(mine, net, *optimizer).value_or(Checkpoint{});
    std::string heard = found.info.notes.at("kept") + found.skipped.at(0);
    try {
      save_checkpoint(no_such_folder, net, *optimizer);
    } catch (const Error& error) {
      heard += error.what();
    }
    return heard;
  };
  for (const std::string& heard : results_of(3, program, unshared)) {
    CHECK_THAT(heard, contains("yes") && contains("part-00002.bin is truncated") &&
                          contains("cannot make the folder"));
  }
}

TEST_CASE("without shared files, a model's folder and an adapter's are those of one thread") {
  const bool adapted = GENERATE(false, true);
  const TempFolder folder;
  const auto make = [&] {
    manual_seed(3);
    auto model = std::make_unique<GPT2>(
        GPT2Config{.vocabulary = 11, .positions = 4, .width = 4, .layers = 2, .heads = 2});
    if (adapted) {
      add_adapters(*model, {.rank = 2});
    }
    return model;
  };
  save_pretrained(folder / "alone", *make());
  const auto program = [&](TestComm& comm) {
    const auto model = make();
    const Placed<AdamW> optimizer({3, 3}, *model, comm);
    save_pretrained(seen_by(comm, folder / "ranks"), *model);
  };
  results_of(3, program, unshared);
  REQUIRE(names_in(folder / "ranks") == names_in(folder / "alone"));
  for (const std::string& name : names_in(folder / "alone")) {
    CHECK((file_bytes(folder / "ranks" / name) == file_bytes(folder / "alone" / name)));
  }
}

}  // namespace unshared_files_test
