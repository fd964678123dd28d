#pragma once

// The core, which needs only Eigen and threads. More layers, such as batch norm and convolutions,
// are in lockstep/nn.hpp. Files are in lockstep/io.hpp, with the target lockstep::io, and MPI is in
// lockstep/comm/mpi.hpp, with lockstep::mpi.

#include "lockstep/comm/mesh.hpp"
#include "lockstep/comm/threads.hpp"
#include "lockstep/data/batches.hpp"
#include "lockstep/dist/accumulate.hpp"
#include "lockstep/dist/ddp.hpp"
#include "lockstep/dist/sharded_model.hpp"
#include "lockstep/dist/zero.hpp"
#include "lockstep/models/footprint.hpp"
#include "lockstep/models/gpt2.hpp"
#include "lockstep/models/llama.hpp"
#include "lockstep/models/sampling.hpp"
#include "lockstep/nn/adapters.hpp"
#include "lockstep/nn/layers.hpp"
#include "lockstep/nn/quantize.hpp"
#include "lockstep/optim/adafactor.hpp"
#include "lockstep/optim/adamw.hpp"
#include "lockstep/optim/adamw8.hpp"
#include "lockstep/optim/schedule.hpp"
#include "lockstep/optim/sgd.hpp"
#include "lockstep/parallel/tensor_parallel.hpp"
#include "lockstep/plan/fit.hpp"
#include "lockstep/plan/forecast.hpp"
#include "lockstep/plan/layouts.hpp"
#include "lockstep/plan/paper.hpp"
#include "lockstep/plan/plan.hpp"
