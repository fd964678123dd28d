#pragma once

// Runs the lockstep program in a scratch folder.

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstring>
#include <fstream>
#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <thread>
#include <vector>

#include "support/catch.hpp"
#include "support/temp_folder.hpp"

#ifndef LOCKSTEP_PROGRAM  // The build gives the paths of its own.
#define LOCKSTEP_PROGRAM "lockstep"
#define LOCKSTEP_MPIRUN "mpirun -n"
#endif

using Json = nlohmann::json;
using std::to_string;

/// A run takes several times as long under the sanitizers, so they get a quarter of the trials.
template <class Count>
constexpr Count trials(Count in_the_suite) {
#ifdef LOCKSTEP_SANITIZED
  return (in_the_suite + 3) / 4;
#else
  return in_the_suite;
#endif
}

/// A run of a few milliseconds, with dropout, clipping, and 9 micro-batches of which one is short.
inline const std::string small_model =
    " --data text.txt --layers 2 --heads 2 --width 16 --context 8 ";
inline const std::string small_run =
    "train" + small_model + "--batch 17 --micro-batch 2 --dropout 0.1 --clip 0.5 --steps 6 ";

template <class... Parts>
std::string words(const Parts&... parts) {
  std::ostringstream text;
  ((text << parts << ' '), ...);
  return text.str();
}

inline std::string placed(unsigned world, unsigned stage) {
  return " --world " + to_string(world) + " --zero " + to_string(stage) + " ";
}

struct Ended {
  int status = 0;  ///< As a shell gives it: 128 more than the signal, if one ended it.
  std::string out;
  std::string err;
};

/// A shell command that runs until `wait`. The destructor kills it. It downloads nothing.
class Child {
 public:
  Child(const std::filesystem::path& folder, const std::string& command) {
    const std::string script = "cd '" + folder.string() + "' && exec >'" +
                               (streams_ / "out").string() + "' 2>'" + (streams_ / "err").string() +
                               "' </dev/null && export HF_HUB_OFFLINE=1 && " + command;
    streams_.write("out", "");
    streams_.write("err", "");
    id_ = ::fork();
    if (id_ == 0) {
      ::execl("/bin/sh", "sh", "-c", script.c_str(), nullptr);
      ::_exit(127);
    }
    REQUIRE(id_ > 0);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    if (running()) {
      ::kill(id_, SIGKILL);
      ::waitpid(id_, &status_, 0);
    }
  }

  bool running() {
    ended_ = ended_ || ::waitpid(id_, &status_, WNOHANG) == id_;
    return !ended_;
  }

  void signal(int number) {
    if (running()) {
      ::kill(id_, number);
    }
  }

  /// Returns once `condition` holds or the child has ended.
  void await(const std::function<bool()>& condition) {
    while (running() && !condition()) {
      std::this_thread::sleep_for(std::chrono::microseconds(500));
    }
  }

  Ended wait() {
    ended_ = ended_ || ::waitpid(id_, &status_, 0) == id_;
    return {WIFEXITED(status_) ? WEXITSTATUS(status_) : 128 + WTERMSIG(status_),
            file_bytes(streams_ / "out"), file_bytes(streams_ / "err")};
  }

 private:
  TempFolder streams_;
  pid_t id_ = 0;
  int status_ = 0;
  bool ended_ = false;
};

/// A folder that holds text.txt.
class Workspace : public TempFolder {
 public:
  Workspace() {
    for (int number = 0; text.size() < 2000; ++number) {
      text += to_string(number) + " squared is " + to_string(number * number) + ".\n";
    }
    text.resize(2000);
    write("text.txt", text);
  }

  /// `before` is the shell's text ahead of the program, such as "ulimit -f 8; exec".
  Child start(const std::string& arguments, const std::string& before = "exec") const {
    return {path(), before + " '" LOCKSTEP_PROGRAM "' " + arguments};
  }

  Ended run(const std::string& arguments, const std::string& before = "exec") const {
    return start(arguments, before).wait();
  }

  /// What a call that must succeed prints under --json.
  Json json(const std::string& arguments, const std::string& before = "exec") const {
    const Ended ended = run(arguments + " --json", before);
    INFO(arguments << "\n" << ended.err);
    REQUIRE(ended.status == 0);
    return Json::parse(ended.out);
  }

  /// The call must end with `status` and one message, which has each of `parts`.
  void refuses(const std::string& arguments, int status, const std::vector<std::string>& parts,
               const std::string& before = "exec") const {
    const Ended ended = run(arguments, before);
    INFO(arguments << "\n" << ended.err);
    CHECK(ended.status == status);
    CHECK(ended.out.empty());
    const std::size_t message = ended.err.find("lockstep: ");
    REQUIRE(message != std::string::npos);
    CHECK(ended.err.rfind("lockstep: ") == message);
    for (const std::string& part : parts) {
      CHECK_THAT(ended.err.substr(message), contains(part));
    }
  }

  bool has(const std::string& name) const { return std::filesystem::exists(path() / name); }
  std::string read(const std::string& name) const { return file_bytes(path() / name); }
  std::string weights(const std::string& out) const { return read(out + "/model.safetensors"); }

  /// Catch would print both files if it compared them itself.
  bool same_weights(const std::string& out, const std::string& other) const {
    return weights(out) == weights(other);
  }

  std::vector<float> tensor(const std::string& out, const std::string& name) const {
    const std::string file = weights(out);
    std::uint64_t header = 0;
    std::memcpy(&header, file.data(), sizeof header);
    const std::vector<std::size_t> at =
        Json::parse(file.substr(8, header)).at(name)["data_offsets"];
    std::vector<float> values((at[1] - at[0]) / sizeof(float));
    std::memcpy(values.data(), file.data() + 8 + header + at[0], at[1] - at[0]);
    return values;
  }

  /// Without the times, so that equal runs have equal logs.
  std::vector<Json> log(const std::string& out) const {
    std::vector<Json> steps;
    std::istringstream lines(read(out + "/log.jsonl"));
    for (std::string line; std::getline(lines, line);) {
      steps.push_back(Json::parse(line));
      steps.back().erase("ms");
    }
    return steps;
  }

  /// The log without its line for the validation before training.
  std::vector<Json> steps(const std::string& out) const {
    std::vector<Json> lines = log(out);
    std::erase_if(lines, [](const Json& line) { return line["step"] == 0; });
    return lines;
  }

  /// Safe to ask while the run is writing.
  std::size_t steps_logged(const std::string& out) const {
    std::ifstream file(path() / out / "log.jsonl");
    std::size_t count = 0;
    for (std::string line; std::getline(file, line) && !file.eof();) {
      count += line.starts_with(R"({"step":0,)") ? 0U : 1U;
    }
    return count;
  }

  Json record(const std::string& out) const {
    return Json::parse(read(out + "/lockstep-run.json"));
  }

  /// Oldest first.
  std::vector<std::filesystem::path> checkpoints(const std::string& out) const {
    std::vector<std::filesystem::path> found;
    for (const auto& entry : std::filesystem::directory_iterator(path() / out / "checkpoints")) {
      if (std::filesystem::exists(entry.path() / "manifest.json")) {
        found.push_back(entry.path());
      }
    }
    std::sort(found.begin(), found.end());
    return found;
  }

  std::string text;
};
