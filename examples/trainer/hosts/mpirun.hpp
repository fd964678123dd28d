#pragma once

// Running this program on named machines, through mpirun.

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::trainer {

/// A process reports to its supervisor with a line of output that starts so. mpirun carries it.
inline constexpr std::string_view report_mark = "@lockstep ";

/// How often a supervisor looks at its processes.
inline constexpr std::chrono::milliseconds supervisor_tick{20};

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

/// One process of a job. `script` is a constant for /bin/sh, in which $program is this program on
/// that machine. It gets `arguments` as its parameters, so no shell ever parses those.
struct Launch {
  std::string host;
  std::string_view script;
  std::vector<std::string> arguments{};
  bool in_this_folder = false;  ///< Otherwise it starts in /, which every machine has.
};

/// A running mpirun, which outlives neither this object nor this process.
class Mpirun {
 public:
  explicit Mpirun(const std::vector<Launch>& processes);
  Mpirun(const Mpirun&) = delete;
  Mpirun& operator=(const Mpirun&) = delete;
  ~Mpirun();

  bool running() const;

  /// The reports that have come since the last call, without their mark. It does not wait.
  std::vector<std::string> reports();

  /// Gives it a moment to end by itself, and then one to clean up.
  void finish();

  /// The start of all else that it has printed, on one line.
  std::string words() const;

  struct Death {
    std::size_t rank = 0;
    int signal = 0;
  };

  /// The process whose death ended the job, if mpirun has named one.
  std::optional<Death> death() const;

 private:
  void wait_at_most(double seconds);

  pid_t id_ = 0;
  int output_ = -1;
  std::string unread_;
  std::string words_;
};

}  // namespace lockstep::trainer
