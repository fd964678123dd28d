# Most of these run the lockstep program as a user would.

if(NOT TARGET lockstep_program)
  return()
endif()

lockstep_suite(trainer lockstep_program_code lockstep::records lockstep::hub
  ${LOCKSTEP_CRYPTO_LIBRARY})
add_dependencies(test_trainer lockstep_program 09_fine_tune)
list(JOIN lockstep_mpirun " " mpirun)
target_compile_definitions(test_trainer PRIVATE
  LOCKSTEP_PROGRAM="$<TARGET_FILE:lockstep_program>" LOCKSTEP_MPIRUN="${mpirun}"
  LOCKSTEP_TUTORIAL="$<TARGET_FILE:09_fine_tune>"
  $<$<BOOL:${LOCKSTEP_SANITIZE}>:LOCKSTEP_SANITIZED>)

if(NOT LOCKSTEP_SANITIZE) # It would take minutes.
  add_test(NAME "trainer: the demo learns its task" COMMAND ${PROJECT_SOURCE_DIR}/examples/demo
    $<TARGET_FILE:lockstep_program> ${CMAKE_CURRENT_BINARY_DIR}/demo)
  set_tests_properties("trainer: the demo learns its task" PROPERTIES LABELS trainer TIMEOUT 300)
endif()

# A sanitizer's own memory would swamp what the plan predicts.
set(check_plan ${CMAKE_CURRENT_SOURCE_DIR}/check_plan $<TARGET_FILE:lockstep_program>)
if(NOT LOCKSTEP_SANITIZE)
  add_test(NAME "trainer: plan predicts the peak and the traffic" COMMAND ${check_plan} quick)
  add_test(NAME "trainer: plan predicts a fine-tuning" COMMAND ${check_plan} tuning)
  set_tests_properties(
    "trainer: plan predicts the peak and the traffic" "trainer: plan predicts a fine-tuning" PROPERTIES
    LABELS trainer TIMEOUT 300 COST 100) # A long test should start first.
endif()

function(lockstep_trainer_mpi_test name)
  lockstep_mpi_test("${name}" ${ARGN})
  set_property(TEST "mpi: ${name}" APPEND PROPERTY LABELS trainer)
endfunction()

if(TARGET lockstep::mpi AND MPIEXEC_EXECUTABLE)
  lockstep_trainer_mpi_test("the program gives the bits of threads" test_trainer "[mpi-bits]")
  lockstep_trainer_mpi_test("the program stops, fails and resumes" test_trainer "[mpi-endings]")
  execute_process(COMMAND ${MPIEXEC_EXECUTABLE} --version OUTPUT_VARIABLE launcher ERROR_QUIET)
  if(launcher MATCHES "Open MPI|OpenRTE")
    lockstep_trainer_mpi_test("the program pools hosts, and loses some" test_trainer "[mpi-hosts]")
  endif()
  if(NOT LOCKSTEP_SANITIZE)
    lockstep_trainer_mpi_test("plan predicts the peak and the traffic"
      ${check_plan} mpi ${lockstep_mpirun})
  endif()
endif()
