# lockstep_example(<name> <libraries>...) builds <name>.cpp as examples/<name>.
function(lockstep_example name)
  add_executable(${name} ${name}.cpp)
  lockstep_link(${name} ${ARGN})
endfunction()

# An example checks each claim that it prints, so running it is a test.
function(lockstep_example_test name)
  add_test(NAME "examples: ${name}" COMMAND ${name} ${ARGN})
  set_tests_properties("examples: ${name}" PROPERTIES LABELS examples TIMEOUT 300)
endfunction()

foreach(name 01_collectives 02_by_hand 03_ddp 04_stages 05_accumulation 06_custom 11_layouts
    13_diloco 14_experts)
  lockstep_example(${name} lockstep::lockstep)
  lockstep_example_test(${name})
endforeach()

if(TARGET lockstep::io)
  lockstep_example(07_resume lockstep::io)
  lockstep_example_test(07_resume)
  lockstep_example(10_adapters lockstep::io)
  lockstep_example_test(10_adapters)
  lockstep_example(12_trainer lockstep::io)
  lockstep_example_test(12_trainer)
  add_subdirectory(networks)
  lockstep_example(09_fine_tune lockstep::io)
endif()

if(TARGET lockstep::mpi)
  lockstep_example(08_mpi lockstep::mpi)
  if(MPIEXEC_EXECUTABLE)
    lockstep_mpi_test("the tutorial" ${lockstep_mpirun} 3 $<TARGET_FILE:08_mpi>)
  endif()
endif()

find_package(ZLIB QUIET)
if(ZLIB_FOUND)
  lockstep_example(fashion_mnist lockstep::lockstep ZLIB::ZLIB)
  find_path(LOCKSTEP_FASHION_MNIST t10k-labels-idx1-ubyte.gz
    PATH_SUFFIXES share/datasets/fashion-mnist DOC "The folder of Fashion-MNIST's four files")
  if(LOCKSTEP_FASHION_MNIST)
    lockstep_example_test(fashion_mnist compare ${LOCKSTEP_FASHION_MNIST})
  endif()
endif()

if(TARGET lockstep::records AND TARGET lockstep::hub)
  find_package(CLI11 QUIET)
  find_package(tomlplusplus 3 QUIET)
  if(CLI11_FOUND AND tomlplusplus_FOUND)
    add_subdirectory(trainer)
  endif()
endif()
if(NOT TARGET lockstep_program)
  message(STATUS
    "The lockstep program needs CLI11, toml++, nlohmann/json, PCRE2, xxHash, libcsv, zlib, "
    "libcurl and OpenSSL, so it is left out")
endif()

add_subdirectory(benchmark EXCLUDE_FROM_ALL)
