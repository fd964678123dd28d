#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <span>
#include <sstream>
#include <string_view>
#include <tuple>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/train/classification.hpp"

namespace lockstep {

namespace detail {

/// The share of texts of label 3 that were given label 5 is the metric "confusion 3 5".
inline constexpr std::string_view confusion_metric = "confusion ";

template <class Visit>
void for_each_confusion(const Metrics& means, const Visit& visit) {
  for (const auto& [name, share] : means) {
    if (name.starts_with(confusion_metric)) {
      std::size_t label = 0;
      std::size_t predicted = 0;
      std::istringstream(name.substr(confusion_metric.size())) >> label >> predicted;
      visit(label, predicted, share);
    }
  }
}

/// The largest of each row of `scores`, and its index.
inline std::vector<Prediction> largest_in_rows(const Tensor& scores) {
  const std::vector<double> all = scores.to_vector();
  std::vector<Prediction> largest;
  for_each_window({0, all.size()}, scores.size(1), [&](Range part) {
    const std::span row = std::span(all).subspan(part.begin, part.size());
    const auto top = std::max_element(row.begin(), row.end());
    largest.push_back({static_cast<std::size_t>(top - row.begin()), *top});
  });
  return largest;
}

inline Metrics label_metrics(const Tensor& logits, const Tensor& targets, bool with_confusions) {
  const std::vector<Prediction> predictions = largest_in_rows(logits);
  Metrics counts{{"accuracy", 0}};
  for (std::size_t text = 0; text < predictions.size(); ++text) {
    const auto label = static_cast<std::size_t>(targets.values<std::int32_t>()[text]);
    counts["accuracy"] += label == predictions[text].label ? 1 : 0;
    if (with_confusions) {
      counts[concat(confusion_metric, label, ' ', predictions[text].label)] += 1;
    }
  }
  for (auto& entry : counts) {
    entry.second /= static_cast<double>(predictions.size());
  }
  return counts;
}

inline ExampleSampler::Options without_sharing(ExampleSampler::Options options) {
  options.share_prefixes = false;
  return options;
}

inline Examples checked_labelled(Examples examples) {
  for (std::size_t index = 0; index < examples.size(); ++index) {
    if (const std::size_t targets = examples.size_of(index).targets; targets != 1) {
      fail("example ", index, " of ", examples.name(), " has ", targets, " trained ids, but ",
           "Classification needs one, its label. Make it with labelled_example");
    }
  }
  return examples;
}

}  // namespace detail

LOCKSTEP_INLINE Classification::Classification(Examples examples, ExampleSampler::Options options,
                                               bool keeps_confusions)
    : packed_(detail::checked_labelled(std::move(examples)), detail::without_sharing(options)),
      keeps_confusions_(keeps_confusions) {}

LOCKSTEP_INLINE std::vector<Classification::Confusion> Classification::confusions(
    const HeldOutLoss& validation) {
  std::vector<Confusion> all;
  detail::for_each_confusion(
      validation.metrics, [&](std::size_t label, std::size_t predicted, double share) {
        const double count = std::round(share * static_cast<double>(validation.tokens));
        all.push_back({label, predicted, static_cast<std::size_t>(count)});
      });
  std::sort(all.begin(), all.end(), [](const Confusion& a, const Confusion& b) {
    return std::tie(b.count, a.label, a.predicted) < std::tie(a.count, b.label, b.predicted);
  });
  return all;
}

LOCKSTEP_INLINE std::vector<MicroBatch> Classification::micro_batches(std::size_t step) const {
  return packed_.micro_batches(step);
}

LOCKSTEP_INLINE TokenBatch Classification::load(std::size_t step, const MicroBatch& part) const {
  TokenBatch batch = packed_.load(step, part);
  const std::span<const std::int32_t> targets = batch.targets.values<std::int32_t>();
  std::vector<std::int32_t> labels(targets.begin(), targets.end());
  std::erase(labels, ignored_index);
  batch.targets = Tensor({labels.size()}, labels);
  return batch;
}

LOCKSTEP_INLINE TaskStep Classification::prepare(Module& model, const Ranks& /*ranks*/,
                                                 std::size_t step) const {
  auto* const classifier = dynamic_cast<Classifier*>(&model);
  if (classifier == nullptr) {
    detail::fail("Classification needs a Classifier. For any other module, write a Task");
  }
  const auto loss = [this, classifier, step](const MicroBatch& part, Metrics& metrics) {
    const TokenBatch batch = load(step, part);
    const Tensor logits = classifier->logits(batch.inputs, batch.positions);
    metrics = detail::label_metrics(logits, batch.targets, !classifier->training());
    return cross_entropy(logits, batch.targets);
  };
  std::vector<MicroBatch> parts = micro_batches(step);
  if (parts.size() == 1 && model.training()) {
    parts[0].weight = 1;  // Its gradient is then the mean, which saves a pass over all of it.
  }
  return {.micro_batches = parts, .loss = loss, .tokens = tokens(step)};
}

LOCKSTEP_INLINE void Classification::derive_metrics(Metrics& means) const {
  struct Shares {
    double right = 0;
    double present_or_predicted = 0;  // A text that is both counts twice.
  };
  std::map<std::size_t, Shares> labels;
  detail::for_each_confusion(means, [&](std::size_t label, std::size_t predicted, double share) {
    labels[label].right += label == predicted ? share : 0;
    labels[label].present_or_predicted += share;
    labels[predicted].present_or_predicted += share;
  });
  if (labels.empty()) {
    return;
  }
  double sum = 0;
  for (const auto& [label, shares] : labels) {
    sum += 2 * shares.right / shares.present_or_predicted;
  }
  means["macro_f1"] = sum / static_cast<double>(labels.size());
  std::erase_if(means, [&](const auto& metric) {
    return !keeps_confusions_ && metric.first.starts_with(detail::confusion_metric);
  });
}

LOCKSTEP_INLINE std::vector<Prediction> classify(
    Classifier& model, const Ranks& ranks, const std::vector<std::vector<std::int32_t>>& texts,
    detail::Where where) {
  std::vector<MicroBatch> rows;
  for (std::size_t text = 0, tokens = 0; text < texts.size(); ++text) {
    if (texts[text].empty() || texts[text].size() > model.positions()) {
      detail::fail("classify: text ", text, " has ", texts[text].size(),
                   " tokens, but the model reads from 1 to ", model.positions());
    }
    tokens += texts[text].size();
    if (rows.empty() || tokens > ExampleSampler::Options{}.row_tokens) {
      rows.push_back({text, text, 1});
      tokens = texts[text].size();
    }
    ++rows.back().end;
  }
  if (rows.empty()) {
    return {};
  }
  // Each text's label and the bits of its probability, or zeros if another rank has them.
  std::vector<std::int64_t> words(2 * texts.size());
  const auto label_row = [&](const MicroBatch& row) {
    std::vector<std::int32_t> ids;
    std::vector<std::int32_t> positions;
    for (std::size_t text = row.begin; text < row.end; ++text) {
      for (std::size_t place = 0; place < texts[text].size(); ++place) {
        ids.push_back(texts[text][place]);
        positions.push_back(static_cast<std::int32_t>(place));
      }
    }
    const Shape shape{1, ids.size()};
    const Tensor logits = model.logits(Tensor(shape, ids), Tensor(shape, positions));
    std::size_t word = 2 * row.begin;
    for (const Prediction& own : detail::largest_in_rows(softmax(logits))) {
      words[word++] = static_cast<std::int64_t>(own.label);
      words[word++] = std::bit_cast<std::int64_t>(std::abs(own.probability));
    }
    return Tensor::zeros({});
  };
  evaluate(model, rows, label_row, where);
  ranks.group().all_reduce_control(words, Op::max, "the predictions", where);
  std::vector<Prediction> predictions;
  for (std::size_t word = 0; word < words.size(); word += 2) {
    const auto probability = std::bit_cast<double>(words[word + 1]);
    if (!std::isfinite(probability)) {
      detail::fail("classify: the logits are not finite. The weights have diverged or are damaged");
    }
    predictions.push_back({static_cast<std::size_t>(words[word]), probability});
  }
  return predictions;
}

}  // namespace lockstep
