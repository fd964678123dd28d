#pragma once

// The record that a folder of the best model keeps of itself. Being there, and not in a checkpoint,
// it stays true when a killed run goes back to an earlier step.

#include <filesystem>
#include <optional>
#include <string>

#include "lockstep/data/json.hpp"
#include "lockstep/io/output.hpp"
#include "lockstep/train/train_options.hpp"

namespace lockstep::detail {

struct BestRecord {
  static constexpr const char* file_name = "validation.json";

  BestModel best;
  std::string held_out;  ///< What the loss was measured on. Losses on other data are not compared.

  /// Nothing if it is missing or damaged, so that the next validation replaces it.
  static std::optional<BestRecord> read(const std::filesystem::path& folder);

  static BestRecord from_json(const Json& json);
  std::string text() const;
  void write(const std::filesystem::path& folder) const;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/train/best_model.ipp"
#endif
