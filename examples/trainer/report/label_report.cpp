#include "trainer/report/label_report.hpp"

#include <algorithm>
#include <cstddef>
#include <nlohmann/json.hpp>

#include "lockstep/train/classification.hpp"
#include "trainer/report/charts.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/report/text.hpp"

namespace lockstep::trainer {
namespace {

std::vector<Classification::Confusion> commonest_mistakes(const HeldOutLoss& score,
                                                          std::size_t most) {
  std::vector<Classification::Confusion> all = Classification::confusions(score);
  std::erase_if(all, [](const auto& pair) { return pair.label == pair.predicted; });
  all.resize(std::min(all.size(), most));
  return all;
}

std::string label_score_text(const Metrics& metrics) {
  return concat(fixed_text(100 * metrics.at("accuracy"), 1), "%, macro F1 ",
                fixed_text(metrics.at("macro_f1"), 3));
}

std::string label_headline(const LabelReport& report) {
  return concat(
      "Accuracy ", label_score_text(report.score.metrics), ", on ", count_text(report.score.tokens),
      report.held_out ? " held-out texts" : " texts",
      report.before.empty() ? "" : ". Before training: " + label_score_text(report.before));
}

}  // namespace

void LabelReport::add_to(nlohmann::ordered_json& json) const {
  for (const std::string name : {"accuracy", "macro_f1"}) {
    json[name] = score.metrics.at(name);
    if (!before.empty()) {
      json[name + "_before"] = before.at(name);
    }
  }
  json["confusions"] = nlohmann::ordered_json::array();
  for (const auto& [label, predicted, count] : commonest_mistakes(score, 100)) {
    json["confusions"].push_back(
        {{"label", labels[label]}, {"prediction", labels[predicted]}, {"count", count}});
  }
}

std::string LabelReport::text() const {
  std::vector<std::vector<std::string>> rows{{"texts", "labelled", "were taken for"}};
  for (const auto& [label, predicted, count] : commonest_mistakes(score, 5)) {
    rows.push_back({count_text(count), one_line(labels[label]), one_line(labels[predicted])});
  }
  return label_headline(*this) + '\n' + (rows.size() > 1 ? '\n' + table_text(rows) : "");
}

std::string LabelReport::html() const {
  std::vector<std::size_t> totals(labels.size());
  for (const Classification::Confusion& pair : Classification::confusions(score)) {
    totals[pair.label] += pair.count;
  }
  std::string rows;
  for (const auto& [label, predicted, count] : commonest_mistakes(score, 20)) {
    rows += concat("<tr><td>", html::escaped(labels[label]), "</td><td>",
                   html::escaped(labels[predicted]), "</td><td>", count_text(count), " of ",
                   count_text(totals[label]), "</td></tr>\n");
  }
  return concat("<h2>Confused labels</h2>\n<p>", label_headline(*this), ".</p>\n",
                rows.empty()
                    ? "<p>No label was taken for another.</p>\n"
                    : "<table>\n<tr><th>Label</th><th>Taken for</th><th>Texts</th></tr>\n" + rows +
                          "</table>\n");
}

}  // namespace lockstep::trainer
