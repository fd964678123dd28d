# Reads the includes of the headers under ${INCLUDE_DIR}. It sets:
#
#   headers           every header, as "lockstep/core/error.hpp"
#   definitions       every file of definitions, as "lockstep/core/file.ipp"
#   reached_<header>  all that the header includes, directly or not; other libraries' headers too
#   usable            the headers that reach nothing which matches ${MISSING}

cmake_minimum_required(VERSION 3.21)

file(GLOB_RECURSE headers RELATIVE ${INCLUDE_DIR} ${INCLUDE_DIR}/*.hpp)
if(NOT headers)
  message(FATAL_ERROR "${INCLUDE_DIR} has no headers")
endif()

file(GLOB_RECURSE definitions RELATIVE ${INCLUDE_DIR} ${INCLUDE_DIR}/*.ipp)

foreach(header IN LISTS headers definitions)
  file(STRINGS ${INCLUDE_DIR}/${header} direct_${header} REGEX "^ *# *include")
  list(TRANSFORM direct_${header} REPLACE "^[^\"<]*[\"<]([^\">]*).*" "\\1")
endforeach()

foreach(header IN LISTS headers)
  set(reached "")
  set(pending ${direct_${header}})
  while(pending)
    list(REMOVE_DUPLICATES pending)
    list(APPEND reached ${pending})
    list(TRANSFORM pending REPLACE ".+" "\${direct_\\0}")
    string(CONFIGURE "${pending}" pending)
    list(REMOVE_ITEM pending "" ${reached})
  endwhile()
  set(reached_${header} ${reached})
  if(NOT (MISSING AND "${reached}" MATCHES "${MISSING}"))
    list(APPEND usable ${header})
  endif()
endforeach()
