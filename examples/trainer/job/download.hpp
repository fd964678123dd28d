#pragma once

// Downloading what --model names, with its progress on standard error.

#include <string>

#include "trainer/cli/settings.hpp"

namespace lockstep::trainer {

/// The folder of the model `name`, once what it lacks has been fetched.
Path fetched_folder(const std::string& name, bool weights);

}  // namespace lockstep::trainer
