#pragma once

// How well a classifier labels held-out texts, and which labels it confuses.

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "lockstep/train/validation.hpp"

namespace lockstep::trainer {

struct LabelReport {
  std::vector<std::string> labels;
  HeldOutLoss score;     ///< With its confusions.
  Metrics before{};      ///< Of the validation before training, if there was one.
  bool held_out = true;  ///< Whether the texts are known not to have been trained on.

  /// Adds `accuracy`, `macro_f1`, any of those before training, and `confusions`.
  void add_to(nlohmann::ordered_json& json) const;

  std::string text() const;
  std::string html() const;
};

}  // namespace lockstep::trainer
