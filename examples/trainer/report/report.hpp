#pragma once

#include "trainer/report/summary.hpp"

namespace lockstep::trainer {

/// Writes report.html in --out: one page with no script, which loads nothing.
void write_report(const Summary& summary, const Settings& settings);

}  // namespace lockstep::trainer
