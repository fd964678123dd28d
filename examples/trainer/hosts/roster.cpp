#include "trainer/hosts/roster.hpp"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <thread>

#include "lockstep/core/cores.hpp"
#include "lockstep/train/stop_signals.hpp"
#include "trainer/hosts/worker.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {
namespace {

/// A socket can be bound only to an address of this machine.
bool is_this_machine(const std::string& host) {
  addrinfo* found = nullptr;
  if (host == detail::host_name() || ::getaddrinfo(host.c_str(), nullptr, nullptr, &found) != 0) {
    return host == detail::host_name();
  }
  bool bound = false;
  for (const addrinfo* place = found; place != nullptr && !bound; place = place->ai_next) {
    const int socket = ::socket(place->ai_family, SOCK_DGRAM, 0);
    bound = ::bind(socket, place->ai_addr, place->ai_addrlen) == 0;
    ::close(socket);
  }
  ::freeaddrinfo(found);
  return bound;
}

/// A fault of the keys, which waiting will not mend. A name may be unknown while its machine is
/// off.
bool is_ssh_refusal(const std::string& words) {
  return std::ranges::any_of(
      std::array{"Permission denied (", "Host key verification failed"},
      [&](const char* phrase) { return words.find(phrase) != std::string::npos; });
}

}  // namespace

Roster::Roster(const std::vector<std::string>& hosts, double silence)
    : hosts_(hosts), silence_(silence) {
  if (!is_this_machine(hosts.front())) {
    refuse_call("--hosts starts with ", hosts.front(), ", which is not this machine. The first ",
                "process reads the files and writes --out, so put localhost first");
  }
  // Under some of this machine's names, mpirun would go through ssh.
  std::replace(hosts_.begin(), hosts_.end(), hosts.front(), std::string("localhost"));
  for (const std::string& host : hosts_) {
    if (host != "localhost" && std::ranges::count(others_, host, &Machine::name) == 0) {
      others_.emplace_back().name = host;
    }
  }
}

std::vector<std::string> Roster::roll_call() {
  for (Machine& machine : others_) {
    if (machine.present) {
      start_probe(machine);
    }
  }
  // After a loss it is better to go on, and to take a slow machine back later.
  const double patience = called_ ? std::max(silence_ / 4, 3.0) : start_seconds(silence_);
  const auto awaited = [](const Machine& machine) { return machine.present && machine.probe; };
  for (const Stopwatch waited; std::any_of(others_.begin(), others_.end(), awaited) &&
                               waited.seconds() < patience && !stop_requested();) {
    std::this_thread::sleep_for(supervisor_tick);
    for (Machine& machine : others_) {
      follow_probe(machine);
    }
  }
  std::vector<std::string> present = hosts_;
  for (Machine& machine : others_) {
    if (machine.unfit && !called_) {
      fail(machine.name, ' ', machine.trouble);
    }
    const bool answered = machine.trouble.empty();
    machine.returned = answered && (machine.returned || !machine.present);
    if (answered && !machine.present) {
      note(machine.name, " is back");
    } else if (!answered && machine.present && !stop_requested()) {
      note("Going on without ", machine.name, " until it returns: it ", machine.trouble);
      ++machine.losses;
    }
    machine.present = answered;
    if (!answered) {
      std::erase(present, machine.name);
    }
  }
  called_ = true;
  return present;
}

bool Roster::someone_returned() {
  bool returned = false;
  for (Machine& machine : others_) {
    if (machine.present) {
      continue;
    }
    // Each return costs a restart, so a machine that comes and goes is asked ever more rarely.
    const double rest = std::ldexp(silence_ / 4, std::min(machine.losses, 7));
    if (!machine.probe && !machine.trouble.empty() && machine.since.seconds() > rest) {
      start_probe(machine);
    }
    const bool was_unfit = machine.unfit;
    follow_probe(machine);
    if (machine.unfit && !was_unfit) {
      note(machine.name, " answers again, but ", machine.trouble);
    }
    returned = returned || machine.trouble.empty();
  }
  return returned;
}

void Roster::trust_returned() {
  for (Machine& machine : others_) {
    machine.returned = false;
  }
}

bool Roster::dismiss_returned(const std::string& cause) {
  bool any = false;
  for (Machine& machine : others_) {
    if (machine.returned) {
      note("Going on without ", machine.name, ", since the run cannot start with it: ", cause);
      machine.present = machine.returned = false;
      machine.trouble = cause;
      machine.since = {};
      ++machine.losses;
      any = true;
    }
  }
  return any;
}

void Roster::start_probe(Machine& machine) {
  // The shell's status tells a program that is missing or too old from a machine that is lost.
  machine.probe.emplace(std::vector<Launch>{
      {machine.name, R"("$program" "$@" || echo "@lockstep status $?")", {worker_argument}}});
  machine.since = {};
  machine.answer.clear();
  machine.trouble = "does not answer";
}

void Roster::follow_probe(Machine& machine) const {
  if (!machine.probe) {
    return;
  }
  const bool running = machine.probe->running();
  for (const std::string& report : machine.probe->reports()) {
    machine.answer = report;
  }
  if (running && machine.since.seconds() < start_seconds(silence_)) {
    return;
  }
  const std::string& answer = machine.answer;
  const std::string words = machine.probe->words();
  constexpr const char* advice = ". Install this one there, at the same path or on the PATH";
  machine.unfit = true;
  if (answer == "status 126" || answer == "status 127") {
    machine.trouble = concat("cannot run lockstep (", words, ")", advice);
  } else if (answer == "status 2" ||
             (answer.starts_with("version ") && answer != program_version())) {
    machine.trouble =
        concat("has another version of lockstep (", answer == "status 2" ? "an older one" : answer,
               ", where this is ", program_version(), ")", advice);
  } else if (const std::size_t end = words.find(" ORTE "); is_ssh_refusal(words.substr(0, end))) {
    machine.trouble = concat("cannot be logged in to (", words.substr(0, end), "). `ssh ",
                             machine.name, "` must work without a password");
  } else {
    machine.unfit = false;
    machine.trouble = answer == program_version()
                          ? ""
                          : "does not answer" + (words.empty() ? "" : " (" + words + ")");
  }
  machine.probe.reset();
  machine.since = {};
}

}  // namespace lockstep::trainer
