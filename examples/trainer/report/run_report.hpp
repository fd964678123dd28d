#pragma once

#include <filesystem>

#include "lockstep/io/output.hpp"
#include "trainer/report/summary.hpp"

namespace lockstep::trainer {

/// Writes report.html in a run's `folder`, with the curves of the log there. It is one page with no
/// script, which loads nothing. Returns where someone else's file of that name was set aside, if
/// any.
std::filesystem::path write_report(const std::filesystem::path& folder, const Job& job,
                                   const RunSummary& summary);

}  // namespace lockstep::trainer
