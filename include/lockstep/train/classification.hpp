#pragma once

// Training, scoring and using a `Classifier`.

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/labelled_text.hpp"
#include "lockstep/io/hugging_face/pretrained_classifier.hpp"
#include "lockstep/train/packed_examples.hpp"
#include "lockstep/train/validation.hpp"

namespace lockstep {

/// The task of labelling texts, by cross-entropy, on examples from `labelled_example` or
/// `read_dataset`. Its metrics are "accuracy" and, in validation, "macro_f1": the mean F1 of the
/// labels that are in the data or among the predictions.
class Classification final : public Batches {
 public:
  /// So many texts that have `label` were given `predicted`, which may be the same.
  struct Confusion {
    std::size_t label = 0;
    std::size_t predicted = 0;
    std::size_t count = 0;
  };

  /// Prefixes are never shared. With `keeps_confusions`, validation has a metric for each.
  Classification(Examples examples, ExampleSampler::Options options, bool keeps_confusions = false);

  /// Those of a validation with `keeps_confusions`, the most frequent first.
  static std::vector<Confusion> confusions(const HeldOutLoss& validation);

  double steps_per_epoch() const override { return packed_.steps_per_epoch(); }
  std::size_t tokens(std::size_t step) const override { return packed_.tokens(step); }
  std::string fingerprint() const override { return packed_.fingerprint(); }
  LOCKSTEP_INLINE std::vector<MicroBatch> micro_batches(std::size_t step) const override;

  /// The targets are the labels, [texts].
  LOCKSTEP_INLINE TokenBatch load(std::size_t step, const MicroBatch& part) const override;

  LOCKSTEP_INLINE TaskStep prepare(Module& model, const Ranks& ranks,
                                   std::size_t step) const override;
  LOCKSTEP_INLINE void derive_metrics(Metrics& means) const override;

 private:
  PackedExamples packed_;
  bool keeps_confusions_;
};

struct Prediction {
  std::size_t label = 0;  ///< An index into `Classifier::labels`. A tie goes to the first.
  double probability = 0;
};

/// Labels each text, given as ids. It depends on no other text, nor on the layout. Every rank of a
/// sharded model must give the same texts; they share the work, and each gets all the results.
std::vector<Prediction> classify(Classifier& model, const Ranks& ranks,
                                 const std::vector<std::vector<std::int32_t>>& texts,
                                 detail::Where where = {});

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/train/classification.ipp"
#endif
