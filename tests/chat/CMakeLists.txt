if(TARGET lockstep::io)
  lockstep_suite(chat lockstep::io)
endif()
