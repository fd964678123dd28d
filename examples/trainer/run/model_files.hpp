#pragma once

#include <filesystem>

#include "trainer/job/job.hpp"

namespace lockstep::trainer {

/// All of a run's model but the weights. It is written from the start, so that the folder of a run
/// that is killed still opens as a model. A resume only mends what is lost.
void save_configuration(const Job& job, const Module& model, const std::filesystem::path& folder,
                        bool resuming);

}  // namespace lockstep::trainer
