if(TARGET lockstep::hub)
  lockstep_suite(hub lockstep::hub)
endif()
