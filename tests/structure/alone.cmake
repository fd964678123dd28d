# Checks that every header under ${INCLUDE_DIR} compiles alone, with the command ${COMPILE}. Headers
# that reach one matching ${MISSING} are left out. This run does part ${PART}, from 0, of ${PARTS}.
#
# If b includes a, then in a file of `#include a` and `#include b`, each sees just what it would
# alone. So one compilation checks a whole chain of headers, and few chains cover them all.

cmake_minimum_required(VERSION 3.21)
include(${CMAKE_CURRENT_LIST_DIR}/includes.cmake)

set(ordered "")
foreach(header IN LISTS usable)
  list(LENGTH reached_${header} count)
  list(APPEND ordered "${count} ${header}")
endforeach()
list(SORT ordered COMPARE NATURAL)
list(TRANSFORM ordered REPLACE "^[0-9]+ " "")

# A chain is known by its last header. Each header extends the largest that it can.
set(ends "")
foreach(header IN LISTS ordered)
  set(chain_${header} "")
  foreach(end IN LISTS ends)
    if(end IN_LIST reached_${header})
      set(chain_${header} "${chain_${end}}")
      list(REMOVE_ITEM ends ${end})
      break()
    endif()
  endforeach()
  string(APPEND chain_${header} "#include <${header}>\n")
  list(PREPEND ends ${header})
endforeach()

list(LENGTH ends count)
message(STATUS "${count} chains")
foreach(end IN LISTS ends)
  list(FIND ends ${end} index)
  math(EXPR part "${index} % ${PARTS}")
  if(part EQUAL PART)
    string(MAKE_C_IDENTIFIER ${end} name)
    file(WRITE ${name}.cpp "${chain_${end}}")
    execute_process(COMMAND ${COMPILE} ${name}.cpp RESULT_VARIABLE failed)
    if(failed)
      message(SEND_ERROR "one of these does not compile alone:\n${chain_${end}}")
    endif()
  endif()
endforeach()
