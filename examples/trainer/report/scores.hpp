#pragma once

#include <string>
#include <vector>

#include "trainer/job/job.hpp"

namespace lockstep::trainer {

/// A metric of an objective, as people read it.
struct Score {
  const char* metric;
  const char* words;
  bool is_share = false;

  std::string text(double value) const;
};

/// Those to show, of which the first tells most. Plain training has none.
std::vector<Score> scores_of(Objective objective);

/// Such as "DPO with beta 0.1". Empty for plain training.
std::string objective_text(const Job& job);

}  // namespace lockstep::trainer
