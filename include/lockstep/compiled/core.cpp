// A unit of the library lockstep::compiled.

#define LOCKSTEP_COMPILED 1

#include "lockstep/core/arena.ipp"
#include "lockstep/core/buffer.ipp"
#include "lockstep/core/cgroups.ipp"
#include "lockstep/core/cores.ipp"
#include "lockstep/core/disk.ipp"
#include "lockstep/core/file.ipp"
#include "lockstep/core/ledger.ipp"
#include "lockstep/core/mapping.ipp"
#include "lockstep/core/pool.ipp"
#include "lockstep/core/storage.ipp"
#include "lockstep/core/thread_pool.ipp"
#include "lockstep/core/timeline.ipp"
#include "lockstep/core/windowed_pass.ipp"
#include "lockstep/core/worker.ipp"
