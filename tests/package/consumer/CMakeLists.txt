# A user's project. WAY says how it gets Lockstep, and FROM where.

cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES CXX)
enable_testing()

if(WAY STREQUAL "find_package")
  find_package(lockstep ${VERSION} REQUIRED COMPONENTS ${COMPONENTS} PATHS ${FROM} NO_DEFAULT_PATH)
elseif(WAY STREQUAL "FetchContent")
  include(FetchContent)
  FetchContent_Declare(lockstep GIT_REPOSITORY ${FROM} GIT_TAG main)
  FetchContent_MakeAvailable(lockstep)
else()
  add_subdirectory(${FROM} lockstep)
endif()

add_executable(train train.cpp)
if(COMPONENTS)
  target_link_libraries(train PRIVATE lockstep::io lockstep::mpi)
  target_compile_definitions(train PRIVATE WITH_COMPONENTS)
else()
  target_link_libraries(train PRIVATE lockstep::lockstep)
endif()
