#pragma once

// The Kullback-Leibler divergence between two language models. Their logits exist for one block of
// tokens at a time. A block's gradient is formed while both are at hand, so backward needs neither,
// and the teacher's weights are used only once.

#include "lockstep/models/language_model.hpp"

namespace lockstep {

/// Means over the tokens whose target is not `ignored_index`.
struct TeacherLoss {
  Tensor divergence;         ///< KL(teacher || student). It has a gradient for the student.
  double cross_entropy = 0;  ///< Of the student with the targets, as `LanguageModel::loss` gives.
  double agreement = 0;      ///< How often both find the same token likeliest.
};

/// Both models read `ids`, with `positions` as in `LanguageModel::loss`, so they must have one
/// tokenizer. A vocabulary may be padded beyond the other's, and the teacher's is then cut. Either
/// may be sharded, but neither split nor pipelined.
TeacherLoss teacher_loss(LanguageModel& student, LanguageModel& teacher, const Tensor& ids,
                         const Tensor& targets, const Tensor& positions = {});

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/models/divergence.ipp"
#endif
