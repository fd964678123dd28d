lockstep_suite(kernels lockstep::lockstep)
