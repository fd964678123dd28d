// This file is compiled twice, each time after every header, and the two are linked.

#include <cstdint>

#include "lockstep/core/context.hpp"

std::uint64_t seed_in_second_unit();

#ifdef SECOND_UNIT
std::uint64_t seed_in_second_unit() {
  return lockstep::detail::context().random.seed;
}
#else
int main() {
  lockstep::manual_seed(7);  // A rank has one state, however many units its program has.
  return seed_in_second_unit() == 7 ? 0 : 1;
}
#endif
