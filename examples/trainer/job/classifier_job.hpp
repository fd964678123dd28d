#pragma once

// What is decided differently for a classifier.

#include <string_view>

#include "trainer/job/job.hpp"

namespace lockstep::trainer {

/// Makes the job a classifier's if its flags or its model say so, and refuses what cannot go with
/// that. Until the data is read, a model that has no labels gets two in their place.
void settle_classifier(Job& job, bool trains);

/// Takes the labels of the training data, cuts it into batches, and fills in the defaults.
void cut_labelled_texts(Job& job);

/// Refuses a classifier or an encoder, for a `command` that needs a model that writes text.
void require_language_model(const ModelSource& model, std::string_view command);

}  // namespace lockstep::trainer
