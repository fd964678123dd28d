if(TARGET lockstep::io)
  lockstep_suite(export lockstep::io)
endif()
