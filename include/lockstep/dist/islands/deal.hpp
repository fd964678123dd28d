#pragma once

// Which team runs which island. That changes no bit, so it can follow the teams' speeds.

#include <cstddef>
#include <optional>
#include <vector>

namespace lockstep::detail {

/// Islands are dealt as cards are, in waves: each wave gives one to each team that is still short
/// of its quota. So a team's k-th island is in wave k, and going through the waves, and through the
/// teams in each, meets the islands in order.
class Deal {
 public:
  /// As evenly as can be.
  Deal(std::size_t islands, std::size_t teams);
  explicit Deal(std::vector<std::size_t> quotas);

  const std::vector<std::size_t>& quotas() const { return quotas_; }
  std::size_t islands() const { return teams_.size(); }
  std::size_t waves() const;
  std::size_t team_of(std::size_t island) const { return teams_[island]; }
  std::vector<std::size_t> islands_of(std::size_t team) const;
  bool is_even() const { return quotas_ == Deal(islands(), quotas_.size()).quotas_; }

  /// The quickest deal, if it is at least a tenth quicker than this. Each team takes so many
  /// `seconds` for an island, and gets at least one island and at most its `most`.
  std::optional<Deal> quicker(const std::vector<double>& seconds,
                              const std::vector<std::size_t>& most) const;

 private:
  double slowest(const std::vector<double>& seconds) const;

  std::vector<std::size_t> quotas_;  // By team.
  std::vector<std::size_t> teams_;   // By island.
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/islands/deal.ipp"
#endif
