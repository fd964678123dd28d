if(TARGET lockstep::io)
  lockstep_suite(data lockstep::io $<TARGET_NAME_IF_EXISTS:lockstep::unicode>)
endif()
