if(TARGET lockstep::io)
  lockstep_suite(train lockstep::io)
endif()
