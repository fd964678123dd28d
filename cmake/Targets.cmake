# The library's interface targets. Only lockstep::lockstep is required; each of the others exists
# when its dependencies are installed.

include(GNUInstallDirs)

find_package(Threads REQUIRED)
if(NOT TARGET Eigen3::Eigen)
  find_package(Eigen3 REQUIRED NO_MODULE)
endif()

add_library(lockstep INTERFACE)
add_library(lockstep::lockstep ALIAS lockstep)
target_compile_features(lockstep INTERFACE cxx_std_20)
target_include_directories(lockstep INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(lockstep INTERFACE Eigen3::Eigen Threads::Threads)

find_package(nlohmann_json 3.9 QUIET)
find_path(LOCKSTEP_PCRE2_INCLUDE_DIR pcre2.h)
find_library(LOCKSTEP_PCRE2_LIBRARY pcre2-8)
if(nlohmann_json_FOUND AND LOCKSTEP_PCRE2_INCLUDE_DIR AND LOCKSTEP_PCRE2_LIBRARY)
  add_library(lockstep_io INTERFACE)
  add_library(lockstep::io ALIAS lockstep_io)
  target_include_directories(lockstep_io SYSTEM INTERFACE ${LOCKSTEP_PCRE2_INCLUDE_DIR})
  target_link_libraries(lockstep_io INTERFACE
    lockstep nlohmann_json::nlohmann_json ${LOCKSTEP_PCRE2_LIBRARY})
endif()

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(MPI_CXX_FOUND)
  add_library(lockstep_mpi INTERFACE)
  add_library(lockstep::mpi ALIAS lockstep_mpi)
  target_link_libraries(lockstep_mpi INTERFACE lockstep MPI::MPI_CXX)
endif()
