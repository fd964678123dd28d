#pragma once

// Training language models from start to end: opening one, batches, the loop with validation and
// checkpoints, and measuring the run. Needs the target lockstep::io. For any other network,
// train/trainer.hpp is enough, and compiles sooner.

#include "lockstep/io.hpp"
#include "lockstep/lockstep.hpp"
#include "lockstep/train/chat.hpp"
#include "lockstep/train/classification.hpp"
#include "lockstep/train/freeze.hpp"
#include "lockstep/train/inference.hpp"
#include "lockstep/train/meter.hpp"
#include "lockstep/train/open_model.hpp"
#include "lockstep/train/optimizers.hpp"
#include "lockstep/train/packed_examples.hpp"
#include "lockstep/train/trainer.hpp"
#include "lockstep/train/windows.hpp"
