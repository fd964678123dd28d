if(TARGET lockstep::records)
  lockstep_suite(job lockstep::records)
endif()
