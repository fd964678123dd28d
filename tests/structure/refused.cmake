# Checks that the command ${COMPILE} fails with just ${TIMES} errors, each of which says ${MESSAGE}.

cmake_minimum_required(VERSION 3.21)

execute_process(COMMAND ${CMAKE_COMMAND} -E env LC_ALL=C ${COMPILE}
  RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE output)
string(REGEX MATCHALL "error: " errors "${output}")
string(REGEX MATCHALL "error: [^\n]*${MESSAGE}" expected "${output}")
list(LENGTH errors errors)
list(LENGTH expected expected)
if(NOT failed OR NOT errors EQUAL TIMES OR NOT expected EQUAL TIMES)
  message(FATAL_ERROR "expected ${TIMES} errors that say '${MESSAGE}', but got:\n${output}")
endif()
