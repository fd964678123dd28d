# Runs JOB, and checks that it ends with STATUS (success or failure) and prints PATTERN at least
# TIMES times.

execute_process(COMMAND ${JOB} TIMEOUT 60
  RESULT_VARIABLE result OUTPUT_VARIABLE output ERROR_VARIABLE output)
if(result STREQUAL "0")
  set(status success)
elseif(result MATCHES "^[0-9]+$")
  set(status failure)
else()
  set(status "${result}")
endif()
set(times 0)
if(PATTERN)
  string(REGEX MATCHALL "${PATTERN}" matches "${output}")
  list(LENGTH matches times)
endif()
if(NOT status STREQUAL STATUS OR times LESS TIMES)
  message(FATAL_ERROR
    "Expected ${STATUS} and ${TIMES} of \"${PATTERN}\", but got ${status} and ${times}:\n${output}")
endif()
