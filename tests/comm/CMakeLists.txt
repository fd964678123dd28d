lockstep_suite(comm lockstep::lockstep)
