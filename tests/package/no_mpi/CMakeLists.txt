# Configures the library as on a machine where CMake looks for MPI and finds none.

cmake_minimum_required(VERSION 3.21)
project(no_mpi CXX)

set(MPI_SKIP_GUESSING ON)
set(ENV{PKG_CONFIG_PATH} "")
set(ENV{PKG_CONFIG_LIBDIR} ${CMAKE_CURRENT_BINARY_DIR})
add_subdirectory(../../.. lockstep)
if(TARGET lockstep::mpi)
  message(FATAL_ERROR "lockstep::mpi exists, though there is no MPI")
endif()
