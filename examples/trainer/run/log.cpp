#include "trainer/run/log.hpp"

#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <string>

namespace lockstep::trainer {

nlohmann::ordered_json log_line(const StepRecord& step, bool mixed) {
  const auto with_metrics = [&](nlohmann::ordered_json figures) {
    for (const auto& [name, value] : step.metrics) {
      figures[name] = value;
    }
    for (const auto& [name, value] : step.val_metrics) {
      figures["val_" + name] = value;
    }
    return figures;
  };
  if (step.number == 0) {
    return with_metrics({{"step", 0}, {"val_loss", step.val_loss.value_or(StepRecord::unknown)}});
  }
  nlohmann::ordered_json line{{"step", step.number},
                              {"loss", step.loss},
                              {"lr", step.lr},
                              {"grad_norm", step.grad_norm},
                              {"ms", std::round(step.ms * 1000) / 1000},
                              {"tokens", step.tokens}};
  if (step.val_loss) {
    line["val_loss"] = *step.val_loss;
  }
  if (mixed) {
    line["loss_scale"] = step.loss_scale;
    line["skipped"] = step.skipped;
  }
  if (step.skipped) {
    line["reason"] = "the gradients overflowed";
  }
  return with_metrics(line);
}

namespace {

double figure_in(const nlohmann::ordered_json& line, const char* key) {
  return line.contains(key) && line[key].is_number() ? line[key].get<double>()
                                                     : StepRecord::unknown;
}

StepRecord step_in(const nlohmann::ordered_json& line) {
  StepRecord step{.number = line["step"].get<std::size_t>(),
                  .lr = figure_in(line, "lr"),
                  .loss = figure_in(line, "loss"),
                  .grad_norm = figure_in(line, "grad_norm"),
                  .skipped = line.contains("skipped") && line["skipped"] == true,
                  .loss_scale = figure_in(line, "loss_scale"),
                  .ms = figure_in(line, "ms")};
  if (line.contains("tokens") && line["tokens"].is_number_unsigned()) {
    step.tokens = line["tokens"];
  }
  if (line.contains("val_loss")) {
    step.val_loss = figure_in(line, "val_loss");
  }
  const nlohmann::ordered_json usual = log_line(step, /*mixed=*/true);
  for (const auto& [key, value] : line.items()) {
    const bool held_out = key.starts_with("val_");
    if (!usual.contains(key)) {
      (held_out ? step.val_metrics : step.metrics)[key.substr(held_out ? 4 : 0)] =
          figure_in(line, key.c_str());
    }
  }
  return step;
}

}  // namespace

std::size_t read_log(const std::filesystem::path& path, std::size_t last,
                     const std::function<void(const StepRecord&)>& visit) {
  std::ifstream file(path, std::ios::binary);
  std::size_t bytes = 0;
  for (std::string text; std::getline(file, text) && !file.eof(); bytes += text.size() + 1) {
    const nlohmann::ordered_json line = nlohmann::ordered_json::parse(text, nullptr, false);
    if (!line.is_object() || !line.contains("step") || !line["step"].is_number_unsigned() ||
        line["step"] > last) {
      break;
    }
    if (visit) {
      visit(step_in(line));
    }
  }
  return bytes;
}

}  // namespace lockstep::trainer
