if(TARGET lockstep::hub)
  lockstep_suite(hub lockstep::hub ${LOCKSTEP_CRYPTO_LIBRARY})
endif()
