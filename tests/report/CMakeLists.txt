if(TARGET lockstep::io)
  lockstep_suite(report lockstep::io)
endif()
