function(package_test case name)
  add_test(NAME "package: ${name}" COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/consume
    ${case} ${PROJECT_BINARY_DIR} ${PROJECT_VERSION}
    -G${CMAKE_GENERATOR} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER} -DEigen3_DIR=${Eigen3_DIR})
  set_tests_properties("package: ${name}" PROPERTIES LABELS package TIMEOUT 600
    ENVIRONMENT "OMPI_ALLOW_RUN_AS_ROOT=1;OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1")
endfunction()

package_test(add_subdirectory "add_subdirectory needs only Eigen")

find_package(Git QUIET)
if(Git_FOUND)
  package_test(FetchContent "FetchContent takes a git URL")
endif()

if(LOCKSTEP_INSTALL)
  package_test(archive "the archive works wherever it is unpacked")
  package_test(compiled "with lockstep::compiled a program compiles no engine and no kernels")
  if(TARGET lockstep::io AND TARGET lockstep::mpi)
    package_test(find_package "find_package checks the version and gives io and mpi")
  endif()
  if(TARGET lockstep_program)
    package_test(program "the installed program runs from any directory")
  endif()
endif()

function(no_mpi_test folder name)
  add_test(NAME "package: ${name}" COMMAND ${CMAKE_COMMAND}
    -S ${CMAKE_CURRENT_SOURCE_DIR}/no_mpi -B ${folder} -G${CMAKE_GENERATOR}
    -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER} -DEigen3_DIR=${Eigen3_DIR} ${ARGN})
  set_tests_properties("package: ${name}" PROPERTIES LABELS package)
endfunction()

no_mpi_test(no_mpi "without MPI there is no mpi target" -DMPI_SKIP_COMPILER_WRAPPER=ON)
no_mpi_test(no_headers "an MPI compiler without its headers is passed over"
  -DMPI_CXX_COMPILER=${CMAKE_CURRENT_SOURCE_DIR}/no_mpi/mpicxx)
