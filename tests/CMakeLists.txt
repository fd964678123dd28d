find_package(Catch2 REQUIRED)
list(APPEND CMAKE_MODULE_PATH ${Catch2_DIR})
include(Catch)

add_compile_options(-O0) # The tests' models are tiny, so compiling is what takes time.

add_library(lockstep_test_main STATIC support/main.cpp)
target_include_directories(lockstep_test_main PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(lockstep_test_main PUBLIC
  LOCKSTEP_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(lockstep_test_main PUBLIC Catch2::Catch2 lockstep_flags)

# lockstep_suite(<folder> <libraries>...) builds the folder's *_test.cpp files as test_<folder> and
# labels its cases <folder>. They share one translation unit, so Catch2 and Eigen are parsed once.
function(lockstep_suite name)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/${name}/*_test.cpp)
  add_executable(test_${name} ${sources})
  set_target_properties(test_${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  lockstep_link(test_${name} lockstep_test_main ${ARGN})
  set(seconds 300)
  if(LOCKSTEP_SANITIZE)
    set(seconds 900)
  endif()
  catch_discover_tests(test_${name} TEST_PREFIX "${name}: "
    PROPERTIES LABELS ${name} TIMEOUT ${seconds})
endfunction()

add_library(lockstep_everything INTERFACE)
target_link_libraries(lockstep_everything INTERFACE
  lockstep::lockstep $<TARGET_NAME_IF_EXISTS:lockstep::io> $<TARGET_NAME_IF_EXISTS:lockstep::mpi>
  $<TARGET_NAME_IF_EXISTS:lockstep::records> $<TARGET_NAME_IF_EXISTS:lockstep::hub>)

# A command that checks a source file against the library, for tests that run the compiler.
set(folders $<TARGET_PROPERTY:lockstep_everything,INTERFACE_INCLUDE_DIRECTORIES>)
set(macros $<TARGET_PROPERTY:lockstep_everything,INTERFACE_COMPILE_DEFINITIONS>)
file(GENERATE OUTPUT syntax.flags CONTENT
  "-I\"$<JOIN:${folders},\" -I\">\" $<$<BOOL:${macros}>:'-D$<JOIN:${macros},' '-D>'>\n")
set(lockstep_check_syntax
  ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only @${CMAKE_CURRENT_BINARY_DIR}/syntax.flags)

set(LOCKSTEP_SUITES ".*" CACHE STRING "A regular expression for the folders of tests to build")

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
list(FILTER suites INCLUDE REGEX "/(${LOCKSTEP_SUITES})/CMakeLists.txt$")
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()

# A test whose dependency is missing is left out, which must not go unnoticed in CI.
option(LOCKSTEP_ALL_TESTS "Fail if a dependency of any test is missing" OFF)
if(LOCKSTEP_ALL_TESTS)
  foreach(needed lockstep::io lockstep::unicode lockstep::records lockstep::mpi lockstep_program
      MPIEXEC_EXECUTABLE LOCKSTEP_FASHION_MNIST)
    if(NOT TARGET ${needed} AND NOT ${needed})
      message(SEND_ERROR "LOCKSTEP_ALL_TESTS is on, but ${needed} was not found")
    endif()
  endforeach()
endif()

# A process runs one instruction set, by default its fastest. So the comparisons of the kernels with
# Eigen run again for each slower one.
set(slower_sets baseline)
file(STRINGS /proc/cpuinfo has_avx512 REGEX " avx512f" LIMIT_COUNT 1)
if(has_avx512)
  list(APPEND slower_sets avx2)
endif()
if(TARGET test_kernels)
  foreach(kernels IN LISTS slower_sets)
    set(name "kernels: the ${kernels} kernels agree with Eigen")
    add_test(NAME ${name} COMMAND test_kernels [eigen])
    set_tests_properties(${name} PROPERTIES ENVIRONMENT LOCKSTEP_CPU=${kernels} LABELS kernels
      PASS_REGULAR_EXPRESSION "All tests passed" TIMEOUT 900)
  endforeach()
endif()
