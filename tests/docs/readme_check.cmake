# Checks what ${README} says of its diff. ${PROGRAM} runs both sides.

cmake_minimum_required(VERSION 3.21)

file(READ ${README} text)
string(REGEX MATCH "```diff\n[^`]*" diff "${text}")
foreach(sign + -)
  string(REGEX MATCHALL "\n[${sign}]" changed "${diff}")
  list(LENGTH changed count)
  if(count EQUAL 0 OR count GREATER 5)
    message(FATAL_ERROR "the diff has ${count} lines with ${sign}, but should have 1 to 5")
  endif()
endforeach()

execute_process(COMMAND ${PROGRAM} OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[^\n]+" losses "${output}")
list(LENGTH losses count)
list(REMOVE_DUPLICATES losses)
list(LENGTH losses distinct)
# Guessing the mean of |x| gives a loss of 1 - 2 / pi = 0.36, so a tenth of that takes learning.
if(count LESS 2 OR NOT distinct EQUAL 1 OR NOT losses LESS 0.036)
  message(FATAL_ERROR "the loops should print one low loss, but printed:\n${output}")
endif()
