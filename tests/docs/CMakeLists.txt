if(NOT TARGET lockstep::io OR NOT TARGET lockstep::mpi)
  message(STATUS "The manual's code needs lockstep::io and lockstep::mpi, so its test is skipped")
  return()
endif()

string(JOIN "$<SEMICOLON>" compile ${lockstep_check_syntax})
add_test(NAME "docs: every C++ block compiles" COMMAND ${CMAKE_COMMAND}
  -DROOT=${PROJECT_SOURCE_DIR} -DCOMPILE=${compile} -P ${CMAKE_CURRENT_SOURCE_DIR}/compile.cmake)
set_tests_properties("docs: every C++ block compiles" PROPERTIES LABELS docs TIMEOUT 300)
