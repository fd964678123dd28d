#pragma once

// Checks that the flags and the data choose one objective, and fills in what that needs.

#include "trainer/job/job.hpp"

namespace lockstep::trainer {

/// Before the data is read. It opens the teacher.
void settle_objective(Job& job);

/// Once it is known whether the records are preferences.
void suit_to_objective(Job& job);

/// Whether the two models have the same text for every token id.
bool share_tokenizer(const ModelSource& left, const ModelSource& right);

}  // namespace lockstep::trainer
