lockstep_suite(nn lockstep::lockstep)
