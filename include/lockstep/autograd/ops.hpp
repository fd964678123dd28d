#pragma once

// The ops that lockstep.hpp has. docs/reference.md lists them, and those that nn.hpp adds.

#include "lockstep/autograd/eigen_op.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/attention.hpp"
#include "lockstep/autograd/ops/convolutions.hpp"
#include "lockstep/autograd/ops/embedding.hpp"
#include "lockstep/autograd/ops/extremes.hpp"
#include "lockstep/autograd/ops/functions.hpp"
#include "lockstep/autograd/ops/linear.hpp"
#include "lockstep/autograd/ops/losses.hpp"
#include "lockstep/autograd/ops/matmul.hpp"
#include "lockstep/autograd/ops/normalize.hpp"
#include "lockstep/autograd/ops/pooling.hpp"
#include "lockstep/autograd/ops/random.hpp"
#include "lockstep/autograd/ops/reduce.hpp"
#include "lockstep/autograd/ops/reshape.hpp"
#include "lockstep/autograd/recompute.hpp"
