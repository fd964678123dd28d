#include "trainer/system/filter.hpp"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstring>
#include <span>
#include <thread>

#include "lockstep/core/file.hpp"
#include "lockstep/train/stop_signals.hpp"
#include "trainer/system/text.hpp"

namespace lockstep::trainer {
namespace {

/// A shell in a process group of its own. So Ctrl-C does not reach it, and the step can end.
class Shell {
 public:
  Shell(std::string command, const File& input, const File& output) {
    posix_spawn_file_actions_t files;
    ::posix_spawn_file_actions_init(&files);
    ::posix_spawn_file_actions_adddup2(&files, input.descriptor(), STDIN_FILENO);
    ::posix_spawn_file_actions_adddup2(&files, output.descriptor(), STDOUT_FILENO);
    sigset_t ignored_here;
    ::sigemptyset(&ignored_here);
    ::sigaddset(&ignored_here, SIGPIPE);
    ::sigaddset(&ignored_here, SIGXFSZ);
    posix_spawnattr_t attributes;
    ::posix_spawnattr_init(&attributes);
    ::posix_spawnattr_setsigdefault(&attributes, &ignored_here);
    ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF);
    std::string name = "sh";
    std::string option = "-c";
    const std::array<char*, 4> words{name.data(), option.data(), command.data(), nullptr};
    const int cause = ::posix_spawn(&id_, "/bin/sh", &files, &attributes, words.data(), environ);
    ::posix_spawnattr_destroy(&attributes);
    ::posix_spawn_file_actions_destroy(&files);
    if (cause != 0) {
      fail("it could not be started: ", std::strerror(cause));
    }
  }
  Shell(const Shell&) = delete;
  Shell& operator=(const Shell&) = delete;

  ~Shell() {
    if (!succeeded_) {
      ::kill(-id_, SIGKILL);
    }
    ::waitpid(id_, nullptr, 0);
  }

  /// Throws if it has ended in failure. It is left a zombie, so that its id is not reused.
  bool has_ended() {
    siginfo_t end{};
    if (::waitid(P_PID, static_cast<id_t>(id_), &end, WEXITED | WNOHANG | WNOWAIT) != 0) {
      fail("its end could not be waited for: ", std::strerror(errno));
    }
    if (end.si_pid != 0 && (end.si_code != CLD_EXITED || end.si_status != 0)) {
      fail(end.si_code == CLD_EXITED ? "it ended with status " : "it was killed by signal ",
           end.si_status);
    }
    succeeded_ = end.si_pid != 0;
    return succeeded_;
  }

 private:
  pid_t id_ = 0;
  bool succeeded_ = false;
};

}  // namespace

std::string run_filter(const std::string& command, std::string_view input,
                       const FilterLimits& limits) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::seconds time_after_a_stop{10};
  // Unlike pipes, files never make either side wait for the other.
  const File in(::memfd_create("input", MFD_CLOEXEC), "the command's input");
  const File out(::memfd_create("output", MFD_CLOEXEC), "the command's output");
  in.write(0, std::as_bytes(std::span{input}));
  Shell shell(command, in, out);
  const Clock::time_point start = Clock::now();
  Clock::time_point last_undisturbed = start;
  for (bool ended = false; !ended;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    ended = shell.has_ended();
    const Clock::time_point now = Clock::now();
    last_undisturbed = stop_requested() ? last_undisturbed : now;
    if (out.size() > limits.output_bytes) {
      fail("it wrote more than ", limits.output_bytes, " bytes");
    }
    if (!ended && std::chrono::duration<double>(now - start).count() > limits.seconds) {
      fail("it did not end within ", limits.seconds, " s, which is ", limits.seconds_name);
    }
    if (!ended && now - last_undisturbed > time_after_a_stop) {
      fail("it did not end when the run was asked to stop");
    }
  }
  std::string output(out.size(), '\0');
  out.read(0, std::as_writable_bytes(std::span{output}));
  return output;
}

}  // namespace lockstep::trainer
