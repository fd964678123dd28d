# Tests that run under mpirun, labelled mpi. To add some, write tests/mpi/NAME_test.cpp, or
# tests/FOLDER/NAME_backends_test.cpp to run them on threads too. See tests/comm/ranks.hpp.

if(NOT TARGET lockstep::mpi OR NOT MPIEXEC_EXECUTABLE)
  message(STATUS "MPI was not found, so its tests are skipped")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp ${PROJECT_SOURCE_DIR}/tests/*/*_backends_test.cpp)
if(NOT TARGET lockstep::io)
  list(FILTER sources EXCLUDE REGEX "/io/[^/]+$")
endif()
add_executable(test_mpi ${sources})
set_target_properties(test_mpi PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_definitions(test_mpi PRIVATE LOCKSTEP_TEST_MPI)
lockstep_link(test_mpi lockstep_test_main lockstep::mpi lockstep::compiled
  $<TARGET_NAME_IF_EXISTS:lockstep::io>)

# One job for each file. Every process must take its cases in the same order.
set(four_processes
  ${lockstep_mpirun} 4 $<TARGET_FILE:test_mpi> --order decl --filenames-as-tags)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM stem)
  string(REGEX REPLACE "(_backends)?_test$" "" name ${stem})
  lockstep_mpi_test(${name} ${four_processes} "[#${stem}]")
endforeach()

lockstep_mpi_test("collectives and faults over TCP"
  ${CMAKE_COMMAND} -E env OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=127.0.0.0/8
  ${four_processes} "[#collectives_backends_test],[#faults_backends_test]")

add_executable(mpi_endings endings.cpp)
lockstep_link(mpi_endings lockstep::mpi)

function(lockstep_ending name scenario status times pattern)
  list(JOIN lockstep_mpirun "$<SEMICOLON>" job)
  string(JOIN "$<SEMICOLON>" job ${job} 3 $<TARGET_FILE:mpi_endings> ${scenario})
  lockstep_mpi_test(${name} ${CMAKE_COMMAND} -DJOB=${job} -DSTATUS=${status} -DTIMES=${times}
    -DPATTERN=${pattern} -P ${CMAKE_CURRENT_SOURCE_DIR}/check_ending.cmake)
endfunction()

lockstep_ending("processes exit normally after one throws"
  throws success 2 "error: rank 1 failed: the disk is full")
lockstep_ending("processes exit normally after one returns early"
  returns success 3 "rank 1 returned early")
lockstep_ending("a process that calls exit fails the others"
  exits success 2 "error: rank 1 failed: it called exit")
lockstep_ending("a killed process ends the job" killed failure 0 "")
lockstep_ending("a stuck process ends the job" stuck failure 2 "rank 1 never arrived")
lockstep_ending("a stuck process cannot hang the host's MPI_Finalize"
  stuck_in_host failure 2 "rank 1 never arrived")
lockstep_ending("a process stuck in mid-transfer ends the job"
  stuck_midway failure 1 "rank 1 fell silent")
lockstep_ending("too low a thread level is refused"
  single_thread success 3 "MPI runs at MPI_THREAD_SINGLE")
