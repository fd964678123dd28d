#pragma once

// The record that a folder of the best model keeps of itself. Being there, and not in a checkpoint,
// it stays true when a killed run goes back to an earlier step.

#include <cstddef>
#include <filesystem>
#include <limits>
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
  static std::optional<BestRecord> read(const std::filesystem::path& folder) {
    try {
      return from_json(read_json(folder / file_name));
    } catch (const Error&) {
      return std::nullopt;
    } catch (const Json::exception&) {
      return std::nullopt;
    }
  }

  static BestRecord from_json(const Json& json) {
    BestRecord record{{json.at("step").get<std::size_t>(), json.at("val_loss").get<double>()},
                      json.at("held_out").get<std::string>()};
    const Json metrics = json.value("val_metrics", Json::object());
    for (const auto& entry : metrics.items()) {  // JSON has null for what is not finite.
      record.best.val_metrics[entry.key()] = entry.value().is_null()
                                                 ? std::numeric_limits<double>::quiet_NaN()
                                                 : entry.value().get<double>();
    }
    return record;
  }

  std::string text() const {
    Json json{{"step", best.step}, {"val_loss", best.val_loss}, {"held_out", held_out}};
    if (!best.val_metrics.empty()) {
      json["val_metrics"] = best.val_metrics;
    }
    return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
  }

  void write(const std::filesystem::path& folder) const {
    OutputFolder out(folder);
    out.write(file_name, text());
    out.commit();
  }
};

}  // namespace lockstep::detail
