lockstep_suite(plan lockstep::lockstep)
