#pragma once

#include "trainer/cli/settings.hpp"

namespace lockstep::trainer {

/// While some of --hosts are missing, lowers --tensor, --pipeline and the like to what divides
/// the ranks that are left. The slices stay, and so the weights are the same.
Settings suited_to_remaining_hosts(Settings settings);

}  // namespace lockstep::trainer
