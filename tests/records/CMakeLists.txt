if(TARGET lockstep::records)
  lockstep_suite(records lockstep::records)
endif()
