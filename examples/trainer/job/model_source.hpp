#pragma once

// What --model names: a preset, a folder, or a model on the Hugging Face Hub.

#include <string>
#include <string_view>
#include <vector>

#include "trainer/cli/settings.hpp"

namespace lockstep::trainer {

bool is_preset(const std::string& name);

/// Whether any of these files and folders holds more than token files.
bool holds_text(const std::vector<Path>& paths);

/// For `train` and `plan`, to which a preset's name means the preset.
ModelSource model_to_train(const Settings& settings);

/// For the commands that need trained weights.
ModelSource trained_model(const Settings& settings);

/// A trained model beside --model, which `flag` gave as `name`.
ModelSource other_model(const Settings& settings, std::string_view flag, const std::string& name);

/// Warns when an adapter is used with something other than what it was trained with.
void note_adapter_changes(const ModelSource& model, const Settings& settings);

}  // namespace lockstep::trainer
