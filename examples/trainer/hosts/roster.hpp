#pragma once

// Which machines of --hosts can take part. One can if mpirun starts this program's version on it.

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "trainer/hosts/mpirun.hpp"

namespace lockstep::trainer {

class Roster {
 public:
  /// Refuses `hosts` unless the first is this machine. `silence` is in seconds.
  Roster(const std::vector<std::string>& hosts, double silence);

  /// Asks the machines, and returns a name for each process that can start. The first time, a
  /// machine that refuses the login or lacks the program is an error.
  std::vector<std::string> roll_call();

  /// Whether a machine that missed the last roll call has answered since. It does not wait.
  bool someone_returned();

  /// Call when the run has saved progress with the machines that it has.
  void trust_returned();

  /// Leaves out, for a while, those that were taken back since then. False if there were none.
  bool dismiss_returned(const std::string& cause);

 private:
  struct Machine {
    std::string name;
    bool present = true;
    bool returned = false;  ///< And not yet trusted.
    int losses = 0;
    std::optional<Mpirun> probe{};
    Stopwatch since{};  ///< The last probe began or ended.
    std::string answer{};
    std::string trouble{};  ///< Why the last probe failed, or empty if it did not.
    bool unfit = false;     ///< The trouble is with its login or its program.
  };

  static void start_probe(Machine& machine);
  void follow_probe(Machine& machine) const;

  std::vector<std::string> hosts_;
  std::list<Machine> others_;
  double silence_;
  bool called_ = false;
};

/// How long mpirun may take to start a job, for a `silence` at which a running one is lost.
inline double start_seconds(double silence) {
  return silence + 10;
}

}  // namespace lockstep::trainer
