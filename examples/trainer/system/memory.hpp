#pragma once

#include <cstddef>

#include "trainer/cli/settings.hpp"

namespace lockstep::trainer {

/// Warns, once in a process, if it has held more than --memory. `in_files` is its share of the
/// files on tmpfs, which its resident memory does not show; it is remembered for later calls.
void watch_memory(const Settings& settings, std::size_t in_files = 0);

}  // namespace lockstep::trainer
