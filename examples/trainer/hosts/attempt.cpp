#include "trainer/hosts/attempt.hpp"

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <thread>

#include "lockstep/train/stop_signals.hpp"
#include "trainer/cli/flags.hpp"
#include "trainer/hosts/lifeline.hpp"
#include "trainer/hosts/worker.hpp"

namespace lockstep::trainer {
namespace {

std::vector<Launch> worker_launches(const std::vector<std::string>& hosts,
                                    const std::string& address) {
  std::vector<Launch> launches;
  for (const std::string& host : hosts) {
    const bool first = launches.empty();
    launches.push_back(
        {host, R"(exec "$program" "$@")", {worker_argument, first ? address : "other"}, first});
  }
  return launches;
}

class Attempt {
 public:
  Attempt(const std::vector<std::string>& hosts, Flags& flags, Roster& roster, double silence)
      : hosts_(hosts),
        flags_(flags),
        roster_(roster),
        silence_(silence),
        mpirun_(worker_launches(hosts, listener_.address())),
        heard_(hosts.size()) {}

  Outcome run() {
    std::string silent;
    while (!outcome_ && mpirun_.running() && silent.empty() && (training_ || !stop_requested())) {
      std::this_thread::sleep_for(supervisor_tick);
      hear_first_process(0);
      hear_heartbeats();
      give_orders();
      silent = silent_process();
    }
    if (first_ && !outcome_) {
      first_->hang_up();  // It exits at once, and may yet have something to say.
      hear_first_process(1);
    }
    mpirun_.finish();
    // A process that waits for a slow disk cannot die yet, and holds the folder until it does.
    for (const Stopwatch waited;
         first_ && !first_->closed() && waited.seconds() < 600 && !stop_requested();) {
      hear_first_process(1);
    }
    return outcome_ ? *outcome_ : silent.empty() ? after_death() : Outcome{.cause = silent};
  }

 private:
  void hear_first_process(double seconds) {
    if (!first_) {
      if (std::optional<Lifeline> accepted = listener_.accept()) {
        first_.emplace(std::move(*accepted)).send(flags_);
      }
      return;
    }
    while (const std::optional<Json> news = first_->receive(seconds)) {
      if (news->contains("restart_with")) {
        flags_ = overlay(news->at("restart_with").get<Flags>(), flags_);
      } else if (news->contains("status")) {
        outcome_ = {Outcome::Kind::ended, news->at("status"), news->at("error"), !training_};
      } else if (*news == "paused") {
        outcome_ = {Outcome::Kind::paused};
      } else if (*news == "training") {
        training_ = true;
      }
    }
  }

  void hear_heartbeats() {
    for (const std::string& report : mpirun_.reports()) {
      if (const std::size_t rank = std::strtoul(report.c_str(), nullptr, 10);
          rank < heard_.size()) {
        heard_[rank].emplace();
      }
    }
  }

  void give_orders() {
    // A run that saves nothing would lose its steps by taking a machine back.
    const bool pauses = roster_.someone_returned() && flags_.contains("resume");
    const std::string order = stop_requested() ? "stop" : pauses ? "pause" : "";
    if (training_ && !order.empty() && order != last_order_) {
      first_->send(order);
      last_order_ = order;
    }
  }

  std::string silent_process() const {
    for (std::size_t rank = 0; rank < heard_.size(); ++rank) {
      if (heard_[rank] && heard_[rank]->seconds() > silence_) {
        return concat(process_name(rank), " was silent for ", silence_, " s");
      }
      if (!heard_[rank] && started_.seconds() > start_seconds(silence_)) {
        return concat("the processes did not all meet within ", start_seconds(silence_),
                      " s. A firewall may be between them, or OMPI_MCA_btl_tcp_if_include may ",
                      "have to name their network");
      }
    }
    return "";
  }

  Outcome after_death() const {
    const std::optional<Mpirun::Death> death = mpirun_.death();
    if (!death || death->rank >= hosts_.size()) {
      return {.cause = "mpirun ended: " + mpirun_.words()};
    }
    // Whoever kills the first process means to end the run, as they would without --hosts.
    const bool meant = death->rank == 0 && (death->signal == SIGKILL || death->signal == SIGTERM ||
                                            death->signal == SIGINT);
    return {meant ? Outcome::Kind::ended : Outcome::Kind::broken, EXIT_FAILURE,
            concat(process_name(death->rank), " died of signal ", death->signal, " (",
                   ::strsignal(death->signal),
                   death->signal == SIGKILL ? ", as when memory runs out)" : ")")};
  }

  std::string process_name(std::size_t rank) const {
    return concat("process ", rank, " on ", hosts_[rank]);
  }

  const std::vector<std::string>& hosts_;
  Flags& flags_;
  Roster& roster_;
  double silence_;
  LifelineListener listener_;
  Mpirun mpirun_;
  Stopwatch started_;
  std::vector<std::optional<Stopwatch>> heard_;  // Since each process's last heartbeat.
  std::optional<Lifeline> first_;
  bool training_ = false;  // Until then, there is nothing for a stop to save.
  std::string last_order_;
  std::optional<Outcome> outcome_;
};

}  // namespace

Outcome attempt_run(const std::vector<std::string>& hosts, Flags& flags, Roster& roster,
                    double silence) {
  return Attempt(hosts, flags, roster, silence).run();
}

}  // namespace lockstep::trainer
