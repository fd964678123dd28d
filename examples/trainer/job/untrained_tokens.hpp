#pragma once

// The tokens that conversations teach, and that adapters alone could not make a model say.
//
// Pretraining pushes the head's rows of all the tokens that it never sees the same way, so they end
// up almost equal. No hidden state then gives one of them a higher logit than the others.

#include <cstdint>
#include <vector>

#include "lockstep/data/examples.hpp"
#include "lockstep/data/tokenizer.hpp"
#include "lockstep/nn/module.hpp"

namespace lockstep::trainer {

/// The added tokens that `examples` teach and `model` has not learned, in order. Those are the ones
/// with an untrained row, and those of `ends` that the model itself does not list as end tokens.
/// The model's weights must still be in their files.
std::vector<std::int32_t> untrained_tokens(Module& model, const Tokenizer& tokenizer,
                                           const Examples& examples,
                                           const std::vector<std::int32_t>& ends);

}  // namespace lockstep::trainer
