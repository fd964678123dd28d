#pragma once

// lockstep.hpp, and the ops, losses, layers and optimizers of networks other than language models.
// They have a header apart so that other programs neither compile them nor meet their names.

#include "lockstep/autograd/ops/activations.hpp"
#include "lockstep/autograd/ops/class_losses.hpp"
#include "lockstep/autograd/ops/creation.hpp"
#include "lockstep/autograd/ops/dimensions.hpp"
#include "lockstep/autograd/ops/elementwise_losses.hpp"
#include "lockstep/autograd/ops/indexing.hpp"
#include "lockstep/autograd/ops/masks.hpp"
#include "lockstep/autograd/ops/statistics.hpp"
#include "lockstep/lockstep.hpp"
#include "lockstep/nn/activations.hpp"
#include "lockstep/nn/normalization.hpp"
#include "lockstep/nn/recurrent.hpp"
#include "lockstep/nn/transformer.hpp"
#include "lockstep/optim/adam.hpp"
#include "lockstep/optim/moving_average.hpp"
#include "lockstep/optim/rmsprop.hpp"

namespace lockstep {

// These are filed with their subjects, in headers that lockstep.hpp includes.
using detail::nn_only::adaptive_avg_pool1d;
using detail::nn_only::adaptive_avg_pool2d;
using detail::nn_only::adaptive_max_pool1d;
using detail::nn_only::adaptive_max_pool2d;
using detail::nn_only::AdaptiveAvgPool1d;
using detail::nn_only::AdaptiveAvgPool2d;
using detail::nn_only::AdaptiveMaxPool1d;
using detail::nn_only::AdaptiveMaxPool2d;
using detail::nn_only::amax;
using detail::nn_only::amin;
using detail::nn_only::argmin;
using detail::nn_only::avg_pool1d;
using detail::nn_only::AvgPool1d;
using detail::nn_only::conv1d;
using detail::nn_only::Conv1d;
using detail::nn_only::conv_transpose2d;
using detail::nn_only::ConvTranspose2d;
using detail::nn_only::ConvTransposeOptions;
using detail::nn_only::max_pool1d;
using detail::nn_only::MaxPool1d;
using detail::nn_only::min;
using detail::nn_only::Unflatten;

}  // namespace lockstep
