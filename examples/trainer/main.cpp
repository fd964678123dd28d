// The lockstep program. To see how it trains, start at commands/train_command.cpp.

#include <malloc.h>

#include <csignal>

#include "trainer/cli/program.hpp"

int main(int count, char** arguments) {
#ifdef M_TRIM_THRESHOLD
  // By default each thread may keep 64 MiB that reading the data has freed, which no plan foresees.
  ::mallopt(M_TRIM_THRESHOLD, 4 << 20);
#endif
  std::signal(SIGXFSZ, SIG_IGN);  // A write past `ulimit -f` then fails, and names its file.
  return lockstep::trainer::run_program({arguments + 1, arguments + count});
}
