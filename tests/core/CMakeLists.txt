lockstep_suite(core lockstep::lockstep)
