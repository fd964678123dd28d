if(TARGET lockstep::io)
  lockstep_suite(io lockstep::io)
  target_compile_options(test_io PRIVATE -O0) # Its models are tiny, so compiling is what takes time.
endif()
