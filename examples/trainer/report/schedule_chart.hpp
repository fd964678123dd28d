#pragma once

#include <cstddef>
#include <string>

namespace lockstep::trainer::html {

/// The report's drawing of a pipeline's step, in which each stage runs `rounds` micro-batches.
std::string schedule_html(std::size_t stages, std::size_t rounds, bool overlap);

}  // namespace lockstep::trainer::html
