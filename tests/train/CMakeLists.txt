if(TARGET lockstep::io)
  lockstep_suite(train lockstep::io)
  target_compile_options(test_train PRIVATE -O0) # Its models are tiny, so compiling is what takes time.
endif()
