#pragma once

#include <cstddef>
#include <limits>
#include <nlohmann/json.hpp>

#include "lockstep/core/inline.hpp"
#include "lockstep/train/best_model.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::optional<BestRecord> BestRecord::read(const std::filesystem::path& folder) {
  try {
    return from_json(read_json(folder / file_name));
  } catch (const Error&) {
    return std::nullopt;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

LOCKSTEP_INLINE BestRecord BestRecord::from_json(const Json& json) {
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

LOCKSTEP_INLINE std::string BestRecord::text() const {
  Json json{{"step", best.step}, {"val_loss", best.val_loss}, {"held_out", held_out}};
  if (!best.val_metrics.empty()) {
    json["val_metrics"] = best.val_metrics;
  }
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

LOCKSTEP_INLINE void BestRecord::write(const std::filesystem::path& folder) const {
  OutputFolder out(folder);
  out.write(file_name, text());
  out.commit();
}

}  // namespace lockstep::detail
