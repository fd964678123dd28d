// The program removes or replaces only what it can prove that it wrote, and never an input.

#include <map>
#include <random>
#include <utility>

#include "trainer/program.hpp"

namespace ownership_test {

namespace fs = std::filesystem;
using Snapshot = std::map<std::string, std::string>;

const std::string quick_run =
    "train --layers 1 --heads 1 --width 4 --context 8 --batch 2 --steps 2 --val-fraction 0.01 ";
const std::string quick = quick_run + "--data text.txt ";

/// Each file's bytes and each link's target, by its path within `folder`.
Snapshot snapshot(const fs::path& folder) {
  Snapshot found;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    const std::string name = entry.path().lexically_relative(folder);
    if (entry.is_symlink()) {
      found[name] = "link to " + fs::read_symlink(entry).string();
    } else {
      found[name] = entry.is_regular_file() ? file_bytes(entry) : "folder";
    }
  }
  return found;
}

void refuses_untouched(const Workspace& here, const std::string& call, const std::string& cause,
                       int status = 1) {
  const Snapshot before = snapshot(here.path());
  here.refuses(call, status, {cause});
  INFO(call);
  CHECK((snapshot(here.path()) == before));
}

TEST_CASE("a folder that no run wrote is not resumed") {
  const Workspace here;
  here.write("p/checkpoints/epoch3.pt", "mine");
  here.write("p/tokenizer.json", "mine");
  refuses_untouched(here, quick + "--resume --out p", "no run to resume");
  here.write("p/log.jsonl", "{\"step\":1,\"loss\":2.5}\n");
  here.write("p/.lock", "");
  refuses_untouched(here, quick + "--resume --out p", "no run to resume");
}

TEST_CASE("overwriting keeps what the user added, and leaves no other model beside the new one") {
  const Workspace here;
  here.json(quick + "--out run");
  const std::vector<std::string> in_the_way{"model-00001-of-00002.safetensors",
                                            "model.safetensors.index.json", "adapter_config.json",
                                            "adapter_model.safetensors", "report.html"};
  for (const std::string& name : in_the_way) {
    here.write("run/" + name, "mine");
  }
  fs::copy(here.checkpoints("run").back(), here / "run/checkpoints/keep-best");
  const Snapshot kept = snapshot(here / "run/checkpoints/keep-best");
  refuses_untouched(here, quick + "--out run --resume", "is in the way");
  CHECK_THAT(here.run(quick + "--out run --overwrite").err, contains("now in run/set-aside-1"));
  CHECK((snapshot(here / "run/checkpoints/keep-best") == kept));
  CHECK(snapshot(here / "run/set-aside-1").size() == in_the_way.size());
  for (const std::string& name : in_the_way) {
    CHECK(here.read("run/set-aside-1/" + name) == "mine");
    CHECK(here.has("run/" + name) == (name == "report.html"));
  }
}

TEST_CASE("an export leaves no other weights beside its own, and keeps the chat templates") {
  const Workspace here;
  here.json(quick + "--out run");
  here.write("run/additional_chat_templates/tools.jinja", "tools");
  const std::vector<std::string> stale{"model-00001-of-00002.safetensors",
                                       "model.safetensors.index.json", "adapter_config.json",
                                       "adapter_model.safetensors"};
  for (const std::string& name : stale) {
    here.write("old/" + name, "mine");
  }
  refuses_untouched(here, "export --model run --out old", "--overwrite");
  here.json("export --model run --out old --overwrite");
  CHECK(here.read("old/additional_chat_templates/tools.jinja") == "tools");
  for (const std::string& name : stale) {
    CHECK_FALSE(here.has("old/" + name));
    CHECK(here.read("old/set-aside-1/" + name) == "mine");
  }
}

TEST_CASE("an input is never an output, by whatever path or link") {
  const Workspace here;
  here.json(quick + "--out run");
  here.json(quick + "--out run/checkpoints/best");
  here.write("run.toml", "seed = 1");
  fs::create_symlink("text.txt", here / "link.txt");
  fs::create_symlink("run/log.jsonl", here / "log.txt");
  fs::create_directory(here / "linked");
  for (const std::string name : {"config.json", "model.safetensors"}) {
    fs::create_symlink("../run/" + name, here / "linked" / name);
  }
  const std::string tune = "train --data text.txt --context 8 --steps 1 --out run ";
  for (const std::string& call :
       {quick + "--trace text.txt", quick + "--trace run/../text.txt",
        quick_run + "--data link.txt --trace text.txt", quick_run + "--data . --trace text.txt",
        quick + "--config run.toml --trace run.toml", tune + "--overwrite --model linked",
        tune + "--overwrite --model run/best", quick + "--data log.txt --out run --overwrite",
        std::string("tokenize --data text.txt --model run --out run/config.json --overwrite")}) {
    refuses_untouched(here, call, "would be lost");
  }
  refuses_untouched(here, quick + "--trace link.txt", "not a trace");
  refuses_untouched(here, quick + "--trace run.toml", "not a trace");
  refuses_untouched(here, quick + "--out new --trace new/log.jsonl", "the run's own", 2);
  refuses_untouched(here, quick + "--out new --offload new/best/disk", "the run's own", 2);
  refuses_untouched(here, quick + "--out new/run --trace new", "needs a folder", 2);

  const Snapshot model = snapshot(here / "run/checkpoints/best");
  refuses_untouched(here, tune + "--resume --model run/checkpoints/best", "model is different");
  here.json(tune + "--overwrite --model run/checkpoints/best");
  CHECK((snapshot(here / "run/checkpoints/best") == model));
}

TEST_CASE("a GGUF, token file or trace is not Lockstep's own for being of that format") {
  const Workspace here;
  here.json(quick + "--out run --trace trace.json");
  here.json(quick + "--trace trace.json");
  here.write("other.json", R"({"displayTimeUnit":"ms","traceEvents":[{"name":"mine"}]})");
  refuses_untouched(here, quick + "--trace other.json", "not a trace");

  here.write("short.txt", "abc");
  const std::string gguf = "export --model run --format gguf --overwrite --out ";
  const std::string tokens = "tokenize --overwrite --out ";
  for (const auto& [command, other_way] :
       {std::pair(gguf, " --type f16"), std::pair(tokens, " --data short.txt")}) {
    const char* const one_way = command == gguf ? "" : " --data text.txt";
    here.json(command + "own" + one_way);
    const std::string first = here.read("own");
    here.json(command + "own" + other_way);
    CHECK((here.read("own") != first));
    here.write("theirs", first);
    refuses_untouched(here, command + "theirs" + other_way, "nothing proves");
    fs::remove(here / "own");
  }
}

TEST_CASE("a finished run whose checkpoints were removed is not started again by a resume") {
  const Workspace here;
  here.json(quick + "--out run");
  fs::remove_all(here / "run/checkpoints");
  refuses_untouched(here, "train --resume --out run", "checkpoints are gone");
}

TEST_CASE("a run whose folder is moved goes on there, and leaves the old name to another") {
  const Workspace here;
  Child first = here.start(quick + "--steps 1e9 --save-every 1 --out run --trace run/trace.json");
  first.await([&] { return here.steps_logged("run") > 1; });
  fs::rename(here / "run", here / "moved");
  here.json(quick + "--seed 1 --out run --trace run/trace.json");
  const Snapshot second = snapshot(here / "run");
  first.signal(SIGTERM);
  CHECK(first.wait().status == 0);
  CHECK((snapshot(here / "run") == second));
  CHECK(here.has("moved/trace.json"));
  const std::size_t done = here.steps_logged("moved");
  CHECK(here.json(words("train --resume --out moved --steps", done))["resumed_from"] == done);
}

TEST_CASE("a run that is killed while it takes the place of another goes on with a resume") {
  const Workspace here;
  const double loss = [&] {
    here.json(quick + "--seed 1 --out whole");
    return here.json("eval --data text.txt --model whole")["loss"].get<double>();
  }();
  here.json(quick + placed(16, 2) + "--save-every 1 --out old");
  for (const char* gone :
       {"checkpoints/000001-step-1", "checkpoints/000002-step-2", "config.json"}) {
    INFO(gone);
    fs::remove_all(here / "run");
    fs::copy(here / "old", here / "run", fs::copy_options::recursive);
    Child child = here.start(quick + "--seed 1 --out run --overwrite");
    while (child.running() && fs::exists(here / "run" / gone)) {
    }
    child.signal(SIGKILL);
    child.wait();
    CHECK(here.json("eval --data text.txt --model run")["loss"] == loss);
    here.json("train --out run --resume");
    CHECK(here.same_weights("run", "whole"));
    CHECK_FALSE(here.has("run/set-aside-1"));
    CHECK_FALSE(here.has("run/.lockstep-next"));
  }
}

TEST_CASE("a run inside its own data resumes") {
  const Workspace here;
  const std::string out = GENERATE("run", ".");
  const std::string run = quick_run + "--data . --trace trace.json --out " + out;
  here.json(run + " --stop-after 1");
  here.json("export --model " + out + " --out exported");
  here.json("export --model " + out + " --out exported.gguf");
  CHECK(here.json(run + " --resume")["resumed_from"] == 1);
}

TEST_CASE("a resume mends a lost config.json, or is refused before it trains") {
  const Workspace here;
  here.json(quick + "--stop-after 1 --out run");
  const std::string config = here.read("run/config.json");
  fs::remove(here / "run/config.json");
  here.json("train --resume --out run");
  CHECK(here.read("run/config.json") == config);

  here.json("train --model run --data text.txt --context 8 --steps 2 --stop-after 1 --out tuned");
  fs::remove(here / "tuned/config.json");
  refuses_untouched(here, "train --resume --out tuned", "--model");
  CHECK(here.json("train --resume --out tuned --model run")["steps"] == 2);
  CHECK(here.has("tuned/config.json"));
}

/// Plants files and links around the outputs, and checks that none is lost.
class Garden : public Workspace {
 public:
  explicit Garden(unsigned seed) : random_(seed) { planted_["text.txt"] = text; }

  bool one_in(unsigned count) { return random_() % count == 0; }
  std::string any_of(const std::vector<std::string>& choices) {
    return choices[random_() % choices.size()];
  }

  /// Returns the path, which may also be one that was taken already.
  std::string plant() {
    const std::string folder = any_of({"out/", "out/", "out/", "out/best/", "disk/", ""});
    std::string name =
        folder + any_of({"notes.txt", "trace.json", "log.jsonl", "report.html", "config.json",
                         "tokenizer.json", "model.safetensors", "adapter_model.safetensors",
                         "model-00001-of-00002.safetensors", "checkpoints/keep-best/weights",
                         "checkpoints/000001-step-2/notes.txt", "checkpoints/000009-step-1/a.pt",
                         "checkpoints/.partial/draft", "additional_chat_templates/a.jinja",
                         ".trace.json.partial", "lockstep-offload-000000", "validation.json"});
    if (planted_.contains(name)) {
      return name;
    }
    const std::string signature = any_of({"", "GGUF", "\x88\xD8\x34\x01"});
    const std::string bytes = signature + name + to_string(random_()) + text;
    fs::create_directories((*this / name).parent_path());
    fs::remove(*this / name);  // The user may also replace a file of the run's.
    if (one_in(3)) {
      const std::string target = "store/" + to_string(random_());
      planted_[target] = bytes;
      fs::create_symlink(fs::relative(write(target, bytes), (*this / name).parent_path()),
                         *this / name);
    } else {
      write(name, bytes);
    }
    planted_[name] = bytes;
    return name;
  }

  /// Each is where it was, unless the call succeeded and says that it set some aside. Its input
  /// stays in any case.
  void check(const Ended& ended, const std::string& input) {
    for (auto plant = planted_.begin(); plant != planted_.end();) {
      const auto& [name, bytes] = *plant;
      INFO(name);
      if (has(name) && read(name) == bytes) {
        ++plant;
        continue;
      }
      CHECK(name != input);
      CHECK(ended.status == 0);
      CHECK_THAT(ended.err, contains("set-aside-"));
      const std::string moved = set_aside_with(bytes);
      REQUIRE(!moved.empty());
      planted_[moved] = bytes;
      plant = planted_.erase(plant);
    }
  }

 private:
  std::string set_aside_with(const std::string& bytes) const {
    for (const auto& entry : fs::recursive_directory_iterator(path())) {
      const std::string name = entry.path().lexically_relative(path());
      if (name.find("set-aside-") != std::string::npos && entry.is_regular_file() &&
          file_bytes(entry) == bytes) {
        return name;
      }
    }
    return "";
  }

  std::mt19937 random_;
  Snapshot planted_;
};

TEST_CASE("random commands lose no file that was planted around their outputs") {
  std::map<int, int> endings;
  for (unsigned seed = 0; seed < trials(12U); ++seed) {
    Garden here(seed);
    if (seed % 3 != 0) {
      here.json(quick + "--stop-after 1 --out out");
    }
    for (int call = 0; call < 5; ++call) {
      const std::string planted = here.plant();
      const std::string input = here.one_in(4) ? here.plant() : "text.txt";
      std::string command = quick_run + "--save-every 1 --out out";
      if (here.one_in(6)) {
        command = "tokenize --out " + here.any_of({planted, "ids.bin"});
        command += here.any_of({" --overwrite", ""});
      } else {
        command += here.any_of({" --overwrite", " --overwrite", " --resume", " --resume", ""});
        command += here.any_of({"", "", " --trace out/trace.json", " --trace " + planted});
        command += here.any_of({"", " --offload disk", " --offload out", " --offload " + planted});
      }
      command += " --data " + input;
      const Ended ended = here.run(command);
      INFO("seed " << seed << ": " << command << "\n" << ended.err);
      REQUIRE(ended.status <= 2);
      ++endings[ended.status];
      here.check(ended, input);
    }
  }
  CHECK(endings[0] >= trials(10));
  CHECK(endings[1] >= trials(10));
}

}  // namespace ownership_test
