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
    const std::size_t number = number_of(std::string(jinja::strip(given)));
    TextIds read =
        classifier_ids(options_.corpus.tokenizer, text, options_.for_encoder, options_.context);
    check_vocabulary(read.ids, id_limit(options_.corpus), "it", 0);
    if (read.truncated) {
      notes_.count("Truncated", "text", concat("to the --context of ", options_.context, " tokens"),
                   file, line);
    }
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
    if (labels != options_.labels) {  // A new last layer takes the data's own spellings.
      for (const auto& [given, number] : spellings_) {
        labels[static_cast<std::size_t>(renumbered[number])] = without_zero_fraction(given);
      }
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

  /// pandas writes 1 as 1.0 once a column has a gap.
  static std::string without_zero_fraction(const std::string& label) {
    const std::string whole = label.substr(0, label.size() - (label.ends_with(".0") ? 2 : 0));
    return is_number(whole.substr(whole.starts_with('-') ? 1 : 0)) ? whole : label;
  }

  /// The classifier's own spelling of a label, if it has one. A number is not taken for an id,
  /// since a data set may order its labels in another way.
  std::string name_of(const std::string& given) const {
    const std::vector<std::string>& known = options_.labels;
    if (std::find(known.begin(), known.end(), given) != known.end()) {
      return given;
    }
    std::string label = without_zero_fraction(given);
    const auto is_alike = [&](const std::string& own) {
      return same_name(without_zero_fraction(own), label);
    };
    if (std::count_if(known.begin(), known.end(), is_alike) == 1) {
      return *std::find_if(known.begin(), known.end(), is_alike);
    }
    if (options_.only_known_labels) {
      fail("the label ", listed({given}), " is not one of the classifier's, which are ",
           listed(known), ". Rename it, or leave out its records");
    }
    return label;
  }

  std::size_t number_of(const std::string& given) {
    if (const auto found = spellings_.find(given); found != spellings_.end()) {
      return found->second;
    }
    const std::string label = name_of(given);
    const std::string& first =
        by_lower_case_.try_emplace(jinja::ascii_lower(label), label).first->second;
    if (first != label && std::count(options_.labels.begin(), options_.labels.end(), label) == 0) {
      fail("the labels ", listed({first, label}), " differ only in case. Spell them alike, or ",
           "further apart if they are two classes");
    }
    return spellings_[given] = seen_.try_emplace(label, seen_.size()).first->second;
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
  std::map<std::string, std::size_t> seen_;       // Each label's number in `examples_`.
  std::map<std::string, std::size_t> spellings_;  // The same, for the labels as files give them.
  std::map<std::string, std::string> by_lower_case_;
};

}  // namespace lockstep::detail
