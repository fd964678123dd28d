#pragma once

// Collects texts with their labels, which get their numbers once all have been seen.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/chat/jinja/strings.hpp"
#include "lockstep/data/labelled_text.hpp"
#include "lockstep/records/dataset_options.hpp"
#include "lockstep/records/notes.hpp"

namespace lockstep::detail {

class LabelledTexts {
 public:
  LabelledTexts(const DatasetOptions& options, const std::string& name, ReadingNotes& notes)
      : options_(options), name_(name), notes_(notes), examples_(name) {}

  void add(const std::string& text, const std::string& given, const std::string& file,
           std::size_t line) {
    const std::string label(jinja::strip(given));
    if (options_.only_known_labels && !seen_.contains(label)) {
      require_known(label);
    }
    TextIds read =
        classifier_ids(options_.corpus.tokenizer, text, options_.for_encoder, options_.context);
    check_vocabulary(read.ids, id_limit(options_.corpus), "it", 0);
    if (read.truncated) {
      notes_.count("Truncated", "text", concat("to the --context of ", options_.context, " tokens"),
                   file, line);
    }
    const std::size_t number = seen_.try_emplace(label, seen_.size()).first->second;
    examples_.add(labelled_example(std::move(read.ids), number));
    check_data_memory(2 * examples_.resident_bytes(), options_.corpus, name_);  // `finish` copies.
  }

  /// Returns the examples, and sets `labels`.
  Examples finish(std::vector<std::string>& labels) && {
    const Examples read = std::move(examples_).finish();
    labels = chosen_labels(read.size());
    std::map<std::string, std::size_t> ids;
    for (std::size_t id = 0; id < labels.size(); ++id) {
      ids.emplace(labels[id], id);
    }
    std::vector<std::int32_t> renumbered(seen_.size());
    for (const auto& [label, number] : seen_) {
      renumbered[number] = static_cast<std::int32_t>(ids.at(label));
    }
    Examples::Builder all(name_);
    for (std::size_t index = 0; index < read.size(); ++index) {
      Example example = read[index];
      example.ids.back() = renumbered[static_cast<std::size_t>(example.ids.back())];
      all.add(example);
    }
    return std::move(all).finish();
  }

 private:
  static bool is_number(const std::string& label) {
    return !label.empty() && label.size() < 10 &&
           label.find_first_not_of("0123456789") == label.npos;
  }

  /// A number is not taken for an id, since a data set may order its labels in another way.
  void require_known(const std::string& label) const {
    const std::vector<std::string>& known = options_.labels;
    if (std::find(known.begin(), known.end(), label) == known.end()) {
      fail("the label ", listed({label}), " is not one of the classifier's, which are ",
           listed(known));
    }
  }

  std::vector<std::string> chosen_labels(std::size_t texts) const {
    const std::vector<std::string>& known = options_.labels;
    const auto is_known = [&](const auto& entry) {
      return std::find(known.begin(), known.end(), entry.first) != known.end();
    };
    if (options_.only_known_labels || std::all_of(seen_.begin(), seen_.end(), is_known)) {
      return known;
    }
    std::vector<std::string> labels;
    labels.reserve(seen_.size());
    for (const auto& entry : seen_) {
      labels.push_back(entry.first);
    }
    if (labels.size() == 1) {
      fail("every text in ", name_, " has the label ", listed(labels),
           ", but a classifier needs at least two");
    }
    if (constexpr std::size_t few = 20; labels.size() > few && 10 * labels.size() > 9 * texts) {
      fail("the ", texts, " texts in ", name_, " have ", labels.size(), " different labels, such ",
           "as ", listed({labels.front()}), ". Give a --label-column whose values repeat");
    }
    if (std::all_of(labels.begin(), labels.end(), is_number)) {  // So that 10 follows 9.
      std::sort(labels.begin(), labels.end(), [](const std::string& a, const std::string& b) {
        return a.size() != b.size() ? a.size() < b.size() : a < b;
      });
    }
    return labels;
  }

  const DatasetOptions& options_;
  std::string name_;
  ReadingNotes& notes_;
  Examples::Builder examples_;
  std::map<std::string, std::size_t> seen_;  // Each label's number in `examples_`.
};

}  // namespace lockstep::detail
