#pragma once

// Distillation (Hinton et al., 2015). At each token that counts, the model learns a teacher's whole
// distribution in place of the one token that the data has.

#include <cstddef>
#include <string>

#include "lockstep/models/divergence.hpp"
#include "lockstep/train/batches.hpp"

namespace lockstep {

/// The loss is KL(teacher || model). The metrics are "cross_entropy", which is the loss of plain
/// training on the same data, and "agreement": how often both find the same token likeliest.
class Distillation final : public Task {
 public:
  /// Both must outlive it. Each rank has its own `teacher`, with the model's tokenizer. It may be
  /// quantized, and sharded over the model's ranks.
  Distillation(const Batches& data, LanguageModel& teacher) : data_(data), teacher_(teacher) {
    teacher.eval();
  }

  TaskStep prepare(Module& model, const Ranks& /*ranks*/, std::size_t step) const override {
    const auto loss = [this](LanguageModel& student, const TokenBatch& batch, Metrics& metrics) {
      const TeacherLoss taught =
          teacher_loss(student, teacher_, batch.inputs, batch.targets, batch.positions);
      metrics = {{"cross_entropy", taught.cross_entropy}, {"agreement", taught.agreement}};
      return taught.divergence;
    };
    return data_.step_with(model, step, loss);
  }

  double steps_per_epoch() const override { return data_.steps_per_epoch(); }
  std::string fingerprint() const override { return data_.fingerprint() + ", with a teacher"; }

 private:
  const Batches& data_;
  LanguageModel& teacher_;
};

}  // namespace lockstep
