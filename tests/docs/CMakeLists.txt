set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(readme ${PROJECT_SOURCE_DIR}/README.md)

add_custom_command(OUTPUT readme.cpp
  COMMAND ${CMAKE_COMMAND} -DPAGES=${readme} -DOUTPUT=readme.cpp -P ${here}/readme_source.cmake
  DEPENDS ${readme} readme_source.cmake extract.cmake VERBATIM)
add_executable(readme_loops readme.cpp)
lockstep_link(readme_loops lockstep::lockstep)
add_test(NAME "docs: the README's two loops give the same loss" COMMAND ${CMAKE_COMMAND}
  -DREADME=${readme} -DPROGRAM=$<TARGET_FILE:readme_loops> -P ${here}/readme_check.cmake)
set_tests_properties("docs: the README's two loops give the same loss" PROPERTIES
  LABELS docs TIMEOUT 300)

set(name "docs: the manual is short, and its links lead somewhere")
add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${here}/pages.cmake)
set_tests_properties(${name} PROPERTIES LABELS docs)

if(TARGET lockstep_program)
  file(GLOB pages ${PROJECT_SOURCE_DIR}/docs/*.md)
  foreach(page IN LISTS readme pages)
    file(STRINGS ${page} commands REGEX "^(examples/run|lockstep) +[a-z]+ +--")
    if(commands)
      cmake_path(GET page FILENAME name)
      set(name "docs: the commands of ${name} work")
      add_test(NAME ${name} COMMAND ${here}/commands $<TARGET_FILE:lockstep_program> ${page})
      set_tests_properties(${name} PROPERTIES LABELS docs TIMEOUT 600)
    endif()
  endforeach()
endif()

if(NOT TARGET lockstep::io OR NOT TARGET lockstep::mpi)
  message(STATUS "The manual's code needs lockstep::io and lockstep::mpi, so its test is skipped")
  return()
endif()

string(JOIN "$<SEMICOLON>" compile ${lockstep_check_syntax})
add_test(NAME "docs: every C++ block compiles" COMMAND ${CMAKE_COMMAND}
  -DROOT=${PROJECT_SOURCE_DIR} -DCOMPILE=${compile} -P ${here}/compile.cmake)
set_tests_properties("docs: every C++ block compiles" PROPERTIES LABELS docs TIMEOUT 300)
