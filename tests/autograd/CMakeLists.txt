lockstep_suite(autograd lockstep::lockstep)
