#define CATCH_CONFIG_RUNNER
#include "support/catch.hpp"

// NOLINTNEXTLINE(bugprone-exception-escape): Catch2 reports what tests throw.
int main(int argc, char** argv) {
  return Catch::Session().run(argc, argv);
}
