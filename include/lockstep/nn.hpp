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
#include "lockstep/nn/convolutions.hpp"
#include "lockstep/nn/normalization.hpp"
#include "lockstep/nn/recurrent.hpp"
#include "lockstep/nn/transformer.hpp"
#include "lockstep/optim/adam.hpp"
#include "lockstep/optim/moving_average.hpp"
#include "lockstep/optim/rmsprop.hpp"
