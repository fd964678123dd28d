#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>

#include "io/runs.hpp"
#include "lockstep/io/direct_writer.hpp"

namespace checkpoint_faults_test {

using namespace lockstep;
using namespace lockstep::testing;

/// A model whose every number is the step that it was saved at, so that a mixture would show.
struct Stamped : Module {
  Parameter& weight = add_parameter("weight", Parameter({40}, Init::constant(0)));
  Tensor& table = add_buffer("table", Tensor::zeros({2000}));

  void save(const Path& folder, std::size_t step) {
    weight.assign(Tensor::full({40}, static_cast<double>(step)));
    table.mutable_array<float>() = static_cast<float>(step);
    SGD optimizer(*this);
    save_checkpoint(folder, *this, optimizer, {.step = step});
  }
};

Checkpoint load_stamped(const Path& folder) {
  Stamped model;
  SGD optimizer(model);
  Checkpoint found = load_checkpoint(folder, model, optimizer).value();
  CHECK((values_of(model, optimizer) == Numbers(2040, static_cast<double>(found.info.step))));
  return found;
}

/// No file can grow past `bytes` while this exists, as on a disk that is full.
class FileSizeLimit {
 public:
  FileSizeLimit(rlim_t bytes, void (*on_excess)(int)) : handler_(std::signal(SIGXFSZ, on_excess)) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit lower{bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &lower);
  }
  FileSizeLimit(const FileSizeLimit&) = delete;
  FileSizeLimit& operator=(const FileSizeLimit&) = delete;
  ~FileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  rlimit before_{};
  void (*handler_)(int);
};

/// Runs `work` in a child process, and requires that it dies of SIGKILL.
void run_until_killed(const std::function<void()>& work, std::optional<useconds_t> kill_after) {
  const pid_t child = fork();
  if (child == 0) {
    try {
      work();
    } catch (...) {
      _exit(1);
    }
    _exit(0);
  }
  REQUIRE(child > 0);
  if (kill_after) {
    usleep(*kill_after);
    kill(child, SIGKILL);
  }
  int status = 0;
  waitpid(child, &status, 0);
  REQUIRE((WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
}

TEST_CASE("after a kill inside a save the previous checkpoint loads, and the next save cleans up") {
  const TempFolder folder;
  Stamped().save(folder.path(), 1);
  run_until_killed(
      [&] {
        const FileSizeLimit limit(4000, [](int) { raise(SIGKILL); });
        Stamped().save(folder.path(), 2);
      },
      std::nullopt);
  const std::string staging = *names_in(folder.path()).begin();
  CHECK(std::filesystem::file_size(folder / staging / "part-00000.bin") == 4000);
  CHECK(load_stamped(folder.path()).info.step == 1);
  Stamped().save(folder.path(), 3);
  CHECK(names_in(folder.path()) == std::set<std::string>{"000001-step-1", "000002-step-3"});
}

TEST_CASE("kills at random moments of saving and pruning never leave a damaged checkpoint") {
  const TempFolder folder;
  Stamped().save(folder.path(), 1);
  std::size_t step = 1;
  for (std::size_t trial = 0; trial < 30; ++trial) {
    run_until_killed(
        [&] {
          for (Stamped model;;) {
            model.save(folder.path(), ++step);
          }
        },
        Random(trial).below(20'000, 0));
    const Checkpoint found = load_stamped(folder.path());
    CHECK(found.skipped.empty());
    CHECK(found.info.step >= std::exchange(step, found.info.step));
  }
}

TEST_CASE("a disk that fills for one rank fails the save on all, and they can go on") {
  const TempFolder folder;
  Stamped().save(folder.path(), 1);
  const auto outcome = [&] {
    const FileSizeLimit limit(4000, SIG_IGN);  // Only rank 0, which has the buffer, gets there.
    return outcome_of(3, [&](TestComm& comm) {
      Stamped model;
      const Placed<SGD> optimizer({3, 3}, model, comm);
      try {
        save_checkpoint(folder.path(), model, *optimizer, {.step = 2});
      } catch (const Error& error) {
        comm.barrier();
        return std::string(error.what());
      }
      return std::string();
    });
  }();
  CHECK(outcome.errors == std::vector<std::string>(3));
  for (const std::string& error : outcome.results) {
    CHECK_THAT(error, contains("cannot write") && contains("part-00000.bin: File too large"));
  }
  CHECK(names_in(folder.path()) == std::set<std::string>{"000001-step-1"});
  CHECK(load_stamped(folder.path()).info.step == 1);
}

TEST_CASE("a disk that fills within a direct write gives its own cause") {
  const TempFolder folder;
  const auto write = [&] {
    const FileSizeLimit limit(detail::DirectWriter::cached_bytes + 1001, SIG_IGN);
    detail::DirectWriter writer(detail::File(folder / "file", O_WRONLY | O_CREAT));
    writer.append(std::vector<std::byte>(detail::DirectWriter::cached_bytes * 2));
  };
  CHECK_THROWS_WITH(write(), contains("File too large"));
}

TEST_CASE("a save that only rank 0 calls is an error that says every rank must") {
  const TempFolder folder;
  const int stage = GENERATE(int{under_ddp}, 1, 3);
  const bool others_go_on = GENERATE(false, true);
  const auto outcome = outcome_of(3, [&](TestComm& comm) {
    Net net;
    const Placed<AdamW> optimizer({3, stage}, net, comm);
    if (comm.rank() == 0) {
      save_checkpoint(folder.path(), net, *optimizer);
    }
    net.train_steps(*optimizer, {0, others_go_on ? 1U : 0U});
  });
  check_all_failed(outcome, {"save_checkpoint, which every rank must call"});
  CHECK(names_in(folder.path()).empty());
}

TEST_CASE("ranks that name different steps or folders save nothing") {
  const TempFolder folder;
  const auto save = [&](bool same_step) {
    return outcome_of(2, [&](TestComm& comm) {
      Stamped model;
      const Placed<SGD> optimizer({2, 2}, model, comm);
      const auto rank = static_cast<std::size_t>(comm.rank());
      save_checkpoint(folder / std::to_string(same_step ? rank : 0), model, *optimizer,
                      {.step = same_step ? 0 : rank});
    });
  };
  check_all_failed(save(false), {"step 0", "step 1"});
  check_all_failed(save(true),
                   {"rank 1 cannot see", "a folder that all ranks share", "shared_files"});
  CHECK(names_in(folder / "0").empty());
}

TEST_CASE("two saves cannot share a folder at once") {
  const TempFolder folder;
  const detail::CheckpointDraft other(folder.path());
  CHECK_THROWS_WITH(Stamped().save(folder.path(), 1), contains("something else is saving"));
  CHECK(names_in(folder.path()) == std::set<std::string>{other.staging().filename()});
}

TEST_CASE("no two saves stage under one name, which an NFS client would remember") {
  const TempFolder folder;
  std::set<Path> names;
  for (int save = 0; save < 20; ++save) {
    names.insert(detail::CheckpointDraft(folder.path()).staging());
  }
  CHECK(names.size() == 20);
}

TEST_CASE("saving and clearing remove only checkpoints' own files") {
  const TempFolder folder;
  const TempFolder elsewhere;
  Stamped().save(elsewhere.path(), 9);
  Stamped().save(folder.path(), 1);
  const std::array planted{"000001-step-1/notes.txt", "000002-step-2/weights.pt",
                           "keep-best/part-00000.bin", ".partial/draft.txt", "1-step-5"};
  for (const char* name : planted) {
    folder.write(name, "mine");
  }
  std::filesystem::create_symlink(elsewhere / "000001-step-9", folder / "000001-step-9");
  for (std::size_t step = 2; step < 6; ++step) {
    Stamped().save(folder.path(), step);
  }
  CHECK(load_stamped(folder.path()).info.step == 5);
  CHECK(list_checkpoints(folder.path()).size() == 3);  // The newest two, and the link.
  remove_checkpoints(folder.path());
  CHECK(list_checkpoints(folder.path()) == std::vector{folder / "000001-step-9"});
  CHECK(load_stamped(elsewhere.path()).info.step == 9);
  for (const char* name : planted) {
    CHECK(file_bytes(folder / name) == "mine");
  }
}

TEST_CASE("a save keeps as many checkpoints as it is told") {
  const TempFolder folder;
  Stamped model;
  SGD optimizer(model);
  for (std::size_t step = 1; step < 5; ++step) {
    save_checkpoint(folder.path(), model, optimizer, {.step = step}, {.keep = 3});
  }
  CHECK(names_in(folder.path()) ==
        std::set<std::string>{"000002-step-2", "000003-step-3", "000004-step-4"});
  save_checkpoint(folder.path(), model, optimizer, {.step = 5}, {.keep = 1});
  CHECK(names_in(folder.path()) == std::set<std::string>{"000005-step-5"});
}

TEST_CASE("any damage to the newest checkpoint falls back on the one before, and says so") {
  const TempFolder folder;
  Stamped().save(folder.path(), 1);
  Stamped().save(folder.path(), 2);
  const Path file = folder / "000002-step-2" / GENERATE("manifest.json", "part-00000.bin");
  const std::string sound = file_bytes(file);
  const auto check_falls_back = [&] {
    const Checkpoint found = load_stamped(folder.path());
    CHECK(found.info.step == 1);
    REQUIRE(found.skipped.size() == 1);
    CHECK_THAT(found.skipped[0], contains("is damaged") && contains(file.string()));
  };
  for (const std::string& bytes : {std::string(), sound.substr(0, sound.size() - 1), sound + " "}) {
    overwrite(file, bytes);
    check_falls_back();
  }
  for (std::size_t trial = 0; trial < 60; ++trial) {
    std::string bytes = sound;
    char& byte = bytes[Random(trial).below(bytes.size(), 0)];
    byte = static_cast<char>(byte ^ (1 << (trial % 8)));
    overwrite(file, bytes);
    check_falls_back();
  }
  std::filesystem::remove(file);
  check_falls_back();
  overwrite(file, sound);
  CHECK(load_stamped(folder.path()).info.step == 2);
  CHECK(names_in(file.parent_path()).size() == 2);
}

TEST_CASE("damage that one rank finds sends all of them back, and is not kept as a spare") {
  const TempFolder folder;
  live(folder / "stopped", {3, 2}, 2);
  live(folder / "stopped", {3, 2}, 4);
  std::filesystem::resize_file(folder / "stopped/000002-step-4/part-00001.bin", 5);
  CHECK(live(folder / "stopped", {2, 3}, 5) == live(folder / "straight", {}, 5));
  CHECK(names_in(folder / "stopped") == std::set<std::string>{"000001-step-2", "000003-step-5"});
}

TEST_CASE("if every checkpoint is damaged, the error names each file and cause") {
  const TempFolder folder;
  Stamped().save(folder.path(), 1);
  Stamped().save(folder.path(), 2);
  overwrite(folder / "000002-step-2/manifest.json", std::string(100, '['));
  CHECK(find_checkpoint(folder.path()).value().skipped.size() == 1);
  std::filesystem::resize_file(folder / "000001-step-1/part-00000.bin", 5);
  CHECK_THROWS_WITH(load_stamped(folder.path()),
                    contains("every checkpoint in") &&
                        contains("step-2/manifest.json nests JSON deeper") &&
                        contains("step-1/part-00000.bin is truncated"));
}

TEST_CASE("a newer format is an error, not a reason to fall back") {
  const TempFolder folder;
  Stamped().save(folder.path(), 1);
  folder.write("000002-step-2/manifest.json", R"({"version": 2})");
  const auto message = contains("step-2/manifest.json has format version 2");
  CHECK_THROWS_WITH(load_stamped(folder.path()), message);
  CHECK_THROWS_WITH(find_checkpoint(folder.path()), message);
}

TEST_CASE("a manifest with the right checksum is still checked") {
  const TempFolder folder;
  Stamped().save(folder.path(), 1);
  const Path file = folder / "000001-step-1/manifest.json";
  const std::string sound = file_bytes(file);
  for (const auto& [from, to, message] :
       std::vector<std::array<std::string, 3>>{{"[[0,40]]", "[[1,40]]", "goes past"},
                                               {"[[0,40]]", "[[0,41]]", "goes past"},
                                               {"[[0,40]]", "[[0,39]]", "1 elements in no part"},
                                               {"8160", "8164", "belong to no array"},
                                               {"[40]", "[4294967296,4294967296]", "overflows"},
                                               {"float32", "float8", "dtype cannot be"},
                                               {"\"step\": 1", "\"step\": -1", "step cannot be -1"},
                                               {"buffer/table", "parameter/weight", "twice"}}) {
    std::string body = sound.substr(sound.find('\n') + 1);
    overwrite(file, detail::sealed(body.replace(body.find(from), from.size(), to)));
    CHECK_THROWS_WITH(load_stamped(folder.path()), contains(file.string()) && contains(message));
  }
}

TEST_CASE("another model or optimizer is refused by name, and is left as it was") {
  const TempFolder folder;
  Net net;
  AdamW optimizer(net);
  net.train_steps(optimizer, {0, 1});
  save_checkpoint(folder.path(), net, optimizer);
  const auto check_refused = [&](Module& model, Optimizer&& other, const std::string& cause) {
    const Numbers before = values_of(model, other);
    CHECK_THROWS_WITH(load_checkpoint(folder.path(), model, other),
                      contains("manifest.json is of another") && contains(cause));
    CHECK(values_of(model, other) == before);
  };
  Net same;
  check_refused(same, SGD(same), "it is AdamW there, but SGD here");
  check_refused(same, AdamW(same, {.beta2 = 0.5}), "beta2 in group 0 is 0.999 there, but 0.5 here");
  check_refused(same, AdamW({same.last.bias}), "in group 0 there");
  AdamW grouped(same);
  grouped.add_group({same.seldom}, {});
  check_refused(same, std::move(grouped), "it has 1 parameter groups, but this one has 2");
  check_refused(same.last, AdamW(same.last), "it has no parameter/weight");
  CHECK_THROWS_WITH(save_checkpoint(folder.path(), net.last, optimizer), contains("are not in it"));
  same.last.bias = Parameter();
  check_refused(same, AdamW(same), "it has parameter/last.bias, and this model does not");
  same.fixed.weight.freeze(false);
  check_refused(same, AdamW(same), "parameter/fixed.weight is [20, 20] float32, frozen");
  same.to(DType::float64);
  check_refused(same, AdamW(same), "but [1] float64");
  Net wider(21);
  check_refused(wider, AdamW(wider), "first.weight is [20, 3] float32, in group 0 there, but [21");
}

}  // namespace checkpoint_faults_test
