# Gives the C++ of the README and the manual in ${ROOT} to the command ${COMPILE}.

cmake_minimum_required(VERSION 3.21)

file(GLOB PAGES ${ROOT}/README.md ${ROOT}/docs/*.md ${ROOT}/examples/*.md)
set(OUTPUT blocks.cpp)
include(${CMAKE_CURRENT_LIST_DIR}/extract.cmake)
if(blocks EQUAL 0)
  message(FATAL_ERROR "found no C++ in the pages under ${ROOT}")
endif()
# A fragment may leave a variable unused, and `main` is no longer special in a namespace.
execute_process(COMMAND ${COMPILE} -w ${OUTPUT} COMMAND_ERROR_IS_FATAL ANY)
