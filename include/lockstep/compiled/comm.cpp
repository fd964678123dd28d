// A unit of the library lockstep::compiled.

#define LOCKSTEP_COMPILED 1

#include "lockstep/comm/agreement.ipp"
#include "lockstep/comm/call.ipp"
#include "lockstep/comm/call_queue.ipp"
#include "lockstep/comm/control_group.ipp"
#include "lockstep/comm/deadlock.ipp"
#include "lockstep/comm/group.ipp"
#include "lockstep/comm/job_groups.ipp"
#include "lockstep/comm/launcher.ipp"
#include "lockstep/comm/request.ipp"
#include "lockstep/comm/threads.ipp"
#include "lockstep/comm/transport.ipp"
