lockstep_suite(optim lockstep::lockstep)
