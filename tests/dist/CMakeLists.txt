lockstep_suite(dist lockstep::lockstep)
