# Flags for this project's own programs. None of them reaches a consumer of the library.

option(LOCKSTEP_NATIVE "Build the project's programs for this CPU alone" OFF)
option(LOCKSTEP_UNITS_APART "Build each folder of the library apart, so that an edit rebuilds one" OFF)
option(LOCKSTEP_WERROR "Treat warnings in the project's programs as errors" OFF)
set(LOCKSTEP_SANITIZE "" CACHE STRING "Sanitizers for the project's programs, as for -fsanitize=")
# In this form the value can also stand inside a generator expression.
string(REPLACE "," "$<COMMA>" LOCKSTEP_SANITIZE "${LOCKSTEP_SANITIZE}")

set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# With no build type, the build is to be quick. At -O0, though, the linker would give the library the
# program's slow copies of std::string. The suite keeps the -O2 that users get.
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  add_compile_definitions(NDEBUG)
  if(NOT LOCKSTEP_UNITS_APART AND NOT LOCKSTEP_SANITIZE)
    set(quick ON)
    add_compile_options(-Og)
    set(lockstep_compiled_core_level -Og)
    set_source_files_properties(include/lockstep/compiled/simd.cpp PROPERTIES COMPILE_OPTIONS -O2)
  endif()
endif()

add_library(lockstep_flags INTERFACE)
target_compile_features(lockstep_flags INTERFACE cxx_std_20)
target_compile_options(lockstep_flags INTERFACE -Wall -Wextra -Wpedantic -Wshadow)
if(LOCKSTEP_NATIVE)
  target_compile_options(lockstep_flags INTERFACE -march=native)
endif()
if(LOCKSTEP_WERROR)
  target_compile_options(lockstep_flags INTERFACE -Werror)
endif()
# Optimising code that is full of checks repays its time only in the library, where tests spend theirs.
if(LOCKSTEP_SANITIZE)
  add_compile_options(-O0)
  set(lockstep_compiled_core_level -O1)
  set(lockstep_compiled_io_level -O0)
  set(lockstep_compiled_records_level -O0)
  target_compile_options(lockstep_flags INTERFACE
    -fsanitize=${LOCKSTEP_SANITIZE} -fno-sanitize-recover=all -g1 -UNDEBUG)
  target_link_options(lockstep_flags INTERFACE -fsanitize=${LOCKSTEP_SANITIZE})
endif()
get_target_property(compiled_parts lockstep_compiled INTERFACE_LINK_LIBRARIES)
foreach(part IN LISTS compiled_parts)
  target_link_libraries(${part} PRIVATE lockstep_flags)
  target_compile_options(${part} PRIVATE ${${part}_level})
  if(LOCKSTEP_UNITS_APART)
    set_target_properties(${part} PROPERTIES UNITY_BUILD OFF)
  endif()
endforeach()

if(quick AND TARGET lockstep::records AND TARGET lockstep::hub)
  include(${CMAKE_CURRENT_LIST_DIR}/QuickBuild.cmake)
endif()

if(TARGET lockstep_parquet_rows)
  target_link_libraries(lockstep_parquet_rows PRIVATE lockstep_flags)
endif()

# lockstep_link(<target> <library>...) links those of the library's targets, and the compiled
# definitions that they need and no more.
function(lockstep_link target)
  set(parts lockstep_compiled_core)
  if(lockstep::records IN_LIST ARGN)
    set(parts lockstep_compiled_records)
  elseif(lockstep::io IN_LIST ARGN)
    set(parts lockstep_compiled_io)
  endif()
  if(lockstep::hub IN_LIST ARGN)
    list(APPEND parts lockstep_compiled_hub)
  endif()
  if(TARGET lockstep_quick AND NOT parts STREQUAL lockstep_compiled_core)
    set(parts lockstep_quick)
  endif()
  target_link_libraries(${target} PUBLIC lockstep_flags ${parts} ${ARGN})
endfunction()

# The start of a command that runs a job. The number of processes follows it.
set(lockstep_mpirun ${MPIEXEC_EXECUTABLE} ${MPIEXEC_PREFLAGS} ${MPIEXEC_NUMPROC_FLAG})

# lockstep_mpi_test(<name> <command>...) adds a test with the label mpi. Open MPI needs leave to run
# as root and with more ranks than cores, and it leaks by design.
function(lockstep_mpi_test name)
  add_test(NAME "mpi: ${name}" COMMAND ${ARGN})
  set(environment
    OMPI_ALLOW_RUN_AS_ROOT=1
    OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    OMPI_MCA_rmaps_base_oversubscribe=1
    PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
    ASAN_OPTIONS=detect_leaks=0)
  set_tests_properties("mpi: ${name}" PROPERTIES
    LABELS mpi TIMEOUT 300 PROCESSORS 4 ENVIRONMENT "${environment}")
endfunction()
