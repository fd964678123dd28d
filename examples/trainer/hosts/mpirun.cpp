#include "trainer/hosts/mpirun.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <thread>

#include "trainer/report/text.hpp"
#include "trainer/system/text.hpp"

namespace lockstep::trainer {
namespace {

std::vector<std::string> mpirun_command(const std::vector<Launch>& processes) {
  // Read once, since the link changes if the program is built again during a run.
  static const std::string program = std::filesystem::read_symlink("/proc/self/exe");
  constexpr std::string_view find_program =
      R"(program=$0; [ -x "$program" ] || program=lockstep; )";
  std::vector<std::string> command{"mpirun", "--bind-to", "none"};
  for (const Launch& process : processes) {
    if (&process != &processes.front()) {
      command.emplace_back(":");
    }
    if (!process.in_this_folder) {
      command.insert(command.end(), {"-wdir", "/"});
    }
    command.insert(command.end(), {"-host", process.host, "-n", "1", "/bin/sh", "-c",
                                   concat(find_program, process.script), program});
    command.insert(command.end(), process.arguments.begin(), process.arguments.end());
  }
  return command;
}

[[noreturn]] void become_mpirun(std::vector<std::string> command, int output, pid_t supervisor) {
  // In a session of its own it gets no Ctrl-C, at which it would kill the job before it had saved.
  ::setsid();
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  ::dup2(output, STDOUT_FILENO);
  ::dup2(output, STDERR_FILENO);
  // The user's own settings come first.
  ::setenv("OMPI_MCA_rmaps_base_oversubscribe", "1", 0);   // A name may repeat.
  ::setenv("OMPI_MCA_plm_rsh_no_tree_spawn", "1", 0);      // Only this machine needs ssh keys.
  ::setenv("OMPI_MCA_orte_keep_fqdn_hostnames", "1", 0);   // ssh gets the name as it was typed.
  ::setenv("OMPI_MCA_odls_base_sigkill_timeout", "0", 0);  // A broken job has nothing to save.
  std::vector<char*> pointers(command.size() + 1);
  for (std::size_t index = 0; index < command.size(); ++index) {
    pointers[index] = command[index].data();
  }
  if (::getppid() == supervisor) {
    ::execvp(pointers[0], pointers.data());
    std::perror("cannot run mpirun");
  }
  ::_exit(EXIT_FAILURE);
}

}  // namespace

Mpirun::Mpirun(const std::vector<Launch>& processes) {
  const std::vector<std::string> command = mpirun_command(processes);
  const pid_t supervisor = ::getpid();
  std::array<int, 2> ends{};
  id_ = ::pipe2(ends.data(), O_CLOEXEC) == 0 ? ::fork() : -1;
  if (id_ < 0) {
    fail("cannot start mpirun: ", std::strerror(errno));
  }
  if (id_ == 0) {
    become_mpirun(command, ends[1], supervisor);
  }
  ::close(ends[1]);
  output_ = ends[0];
  ::fcntl(output_, F_SETFL, O_NONBLOCK);
}

Mpirun::~Mpirun() {
  ::kill(id_, SIGKILL);
  ::kill(-id_, SIGKILL);  // Its ssh commands, which may wait minutes for a lost machine.
  ::waitpid(id_, nullptr, 0);
  ::close(output_);
}

bool Mpirun::running() const {
  siginfo_t ended{};  // It is left a zombie, so that its id is not reused before the destructor.
  return ::waitid(P_PID, static_cast<id_t>(id_), &ended, WEXITED | WNOHANG | WNOWAIT) == 0 &&
         ended.si_pid == 0;
}

std::vector<std::string> Mpirun::reports() {
  constexpr std::size_t most_kept = 1 << 16;
  std::array<char, 4096> block{};
  for (ssize_t count = 0; (count = ::read(output_, block.data(), block.size())) > 0;) {
    unread_.append(block.data(), static_cast<std::size_t>(count));
  }
  std::vector<std::string> found;
  std::size_t begin = 0;
  for (std::size_t end = 0; (end = unread_.find_first_of("\r\n", begin)) != std::string::npos;
       begin = end + 1) {
    const std::string line = unread_.substr(begin, end - begin);
    if (const std::size_t mark = line.find(report_mark); mark != std::string::npos) {
      found.push_back(line.substr(mark + report_mark.size()));
    } else if (line.starts_with("Warning: process ")) {  // Ours, about --memory.
      print_note(line);
    } else if (line.find_first_not_of("- ") != std::string::npos && words_.size() < most_kept) {
      words_ += (words_.empty() ? "" : " ") + line;
    }
  }
  unread_.erase(0, begin);
  return found;
}

void Mpirun::finish() {
  wait_at_most(1);
  ::kill(id_, SIGTERM);
  wait_at_most(2);
  ::kill(id_, SIGKILL);
}

std::string Mpirun::words() const {
  constexpr std::size_t most = 300;
  return words_.size() > most ? words_.substr(0, most) + "..." : words_;
}

std::optional<Mpirun::Death> Mpirun::death() const {
  // "mpirun noticed that process rank 1 with PID 0 on node b exited on signal 9 (Killed)."
  const auto number_after = [&](std::string_view phrase) {
    const std::size_t at = words_.find(phrase);
    return at == std::string::npos ? -1 : std::strtol(&words_[at + phrase.size()], nullptr, 10);
  };
  const long rank = number_after("noticed that process rank ");
  const long signal = number_after("exited on signal ");
  if (rank < 0 || signal < 0) {
    return std::nullopt;
  }
  return Death{static_cast<std::size_t>(rank), static_cast<int>(signal)};
}

void Mpirun::wait_at_most(double seconds) {
  for (const Stopwatch waited; running() && waited.seconds() < seconds;) {
    reports();
    std::this_thread::sleep_for(supervisor_tick);
  }
  reports();
}

}  // namespace lockstep::trainer
