if(TARGET lockstep::io)
  lockstep_suite(data lockstep::io)
endif()
