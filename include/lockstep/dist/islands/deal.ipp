#pragma once

#include <algorithm>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/dist/islands/deal.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Deal::Deal(std::size_t islands, std::size_t teams)
    : quotas_(teams), teams_(islands) {
  for (std::size_t island = 0; island < islands; ++island) {
    teams_[island] = island % teams;
    ++quotas_[island % teams];
  }
}

LOCKSTEP_INLINE Deal::Deal(std::vector<std::size_t> quotas) : quotas_(std::move(quotas)) {
  for (std::size_t wave = 0; wave < waves(); ++wave) {
    for (std::size_t team = 0; team < quotas_.size(); ++team) {
      if (wave < quotas_[team]) {
        teams_.push_back(team);
      }
    }
  }
}

LOCKSTEP_INLINE std::size_t Deal::waves() const {
  return *std::max_element(quotas_.begin(), quotas_.end());
}

LOCKSTEP_INLINE std::vector<std::size_t> Deal::islands_of(std::size_t team) const {
  std::vector<std::size_t> found;
  for (std::size_t island = 0; island < islands(); ++island) {
    if (teams_[island] == team) {
      found.push_back(island);
    }
  }
  return found;
}

LOCKSTEP_INLINE std::optional<Deal> Deal::quicker(const std::vector<double>& seconds,
                                                  const std::vector<std::size_t>& most) const {
  std::vector<std::size_t> quotas(quotas_.size(), 1);
  const auto with_one_more = [&](std::size_t team) {
    return static_cast<double>(quotas[team] + 1) * seconds[team];
  };
  for (std::size_t dealt = quotas.size(); dealt < islands(); ++dealt) {
    std::size_t best = never;
    for (std::size_t team = 0; team < quotas.size(); ++team) {
      if (quotas[team] < most[team] &&
          (best == never || with_one_more(team) < with_one_more(best))) {
        best = team;
      }
    }
    if (best == never) {
      return std::nullopt;
    }
    ++quotas[best];
  }
  const Deal other(quotas);
  return other.slowest(seconds) < 0.9 * slowest(seconds) ? std::optional(other) : std::nullopt;
}

LOCKSTEP_INLINE double Deal::slowest(const std::vector<double>& seconds) const {
  double longest = 0;
  for (std::size_t team = 0; team < quotas_.size(); ++team) {
    longest = std::max(longest, static_cast<double>(quotas_[team]) * seconds[team]);
  }
  return longest;
}

}  // namespace lockstep::detail
