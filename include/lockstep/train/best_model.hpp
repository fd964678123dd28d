#pragma once

// The record that a folder of the best model keeps of itself. Being there, and not in a checkpoint,
// it stays true when a killed run goes back to an earlier step.

#include <cstddef>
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
  std::string held_out;  ///< What the loss was measured on. A loss on other data is no rival.

  /// Nothing if it is missing or damaged, so that the next validation replaces it.
  static std::optional<BestRecord> read(const std::filesystem::path& folder) {
    try {
      const Json json = read_json(folder / file_name);
      return BestRecord{{json.at("step").get<std::size_t>(), json.at("val_loss").get<double>()},
                        json.at("held_out").get<std::string>()};
    } catch (const Error&) {
      return std::nullopt;
    } catch (const Json::exception&) {
      return std::nullopt;
    }
  }

  void write(const std::filesystem::path& folder) const {
    const Json json{{"step", best.step}, {"val_loss", best.val_loss}, {"held_out", held_out}};
    OutputFolder out(folder);
    out.write(file_name, json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
    out.commit();
  }
};

}  // namespace lockstep::detail
