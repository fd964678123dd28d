lockstep_suite(models lockstep::lockstep)
