if(TARGET lockstep::io)
  lockstep_suite(io lockstep::io)
endif()
