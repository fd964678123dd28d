#include "trainer/system/memory.hpp"

#include <algorithm>
#include <atomic>

#include "lockstep/plan/machine.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/report/text.hpp"
#include "trainer/system/processes.hpp"

namespace lockstep::trainer {

void watch_memory(const Settings& settings, std::size_t in_files) {
  static std::atomic<std::size_t> remembered = 0;
  static std::atomic<bool> warned = false;
  if (!settings.machine.memory || warned) {
    return;
  }
  if (in_files > 0) {
    remembered = in_files;
  }
  const std::size_t files = remembered;
  if (has_exceeded_memory(*settings.machine.memory - std::min(*settings.machine.memory, files)) &&
      !warned.exchange(true)) {
    const std::string warning = concat(
        "Warning: process ", this_process().rank, " has held ",
        size_text(peak_resident_memory() + files), ", which is more than the ",
        size_text(*settings.machine.memory), " of --memory. Give a lower --memory to leave room");
    print_note(warning);  // `note` speaks only in the first process.
  }
}

}  // namespace lockstep::trainer
