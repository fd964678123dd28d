cmake_minimum_required(VERSION 3.21)
project(lockstep VERSION 0.2.0 LANGUAGES CXX
  DESCRIPTION "Data-parallel training and ZeRO on CPUs, with the same bits at any world size")

option(LOCKSTEP_BUILD_TESTS "Build the test suite" ${PROJECT_IS_TOP_LEVEL})
option(LOCKSTEP_BUILD_EXAMPLES "Build the tutorials and the lockstep program" ${PROJECT_IS_TOP_LEVEL})
option(LOCKSTEP_INSTALL "Make the rules for cmake --install" ${PROJECT_IS_TOP_LEVEL})

include(cmake/Targets.cmake)

if(LOCKSTEP_BUILD_TESTS OR LOCKSTEP_BUILD_EXAMPLES)
  include(cmake/Programs.cmake)
  enable_testing()
endif()
if(LOCKSTEP_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(LOCKSTEP_INSTALL)
  include(cmake/Install.cmake)
endif()
if(LOCKSTEP_BUILD_TESTS)
  add_subdirectory(tests)
endif()
