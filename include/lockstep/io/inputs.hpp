#pragma once

// Keeps an output from replacing an input, through whatever path or link either was named.

#include <filesystem>
#include <vector>

namespace lockstep {

/// What a command reads. Paths that are empty or do not exist are ignored.
struct Inputs {
  std::vector<std::filesystem::path> data{};    ///< Files, and folders as `read_tokens` lists them.
  std::vector<std::filesystem::path> models{};  ///< Model folders.
};

/// Throws if removing or replacing any of `outputs` would take away one of `inputs`.
void protect_inputs(const Inputs& inputs, const std::vector<std::filesystem::path>& outputs);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/io/inputs.ipp"
#endif
