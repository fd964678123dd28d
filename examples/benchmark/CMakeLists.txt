# The benchmarks are built only on request: cmake --build build --target benchmarks

add_custom_target(benchmarks)

function(lockstep_benchmark name)
  add_executable(benchmark_${name} ${name}.cpp)
  target_link_libraries(benchmark_${name} PRIVATE lockstep_flags ${ARGN})
  add_dependencies(benchmarks benchmark_${name})
endfunction()

lockstep_benchmark(peak lockstep::lockstep)

find_package(OpenBLAS QUIET NO_MODULE)
if(OpenBLAS_FOUND)
  lockstep_benchmark(gemm lockstep::lockstep ${OpenBLAS_LIBRARIES})
  target_include_directories(benchmark_gemm SYSTEM PRIVATE ${OpenBLAS_INCLUDE_DIRS})
endif()

if(TARGET lockstep::mpi)
  lockstep_benchmark(collectives lockstep::mpi)
endif()
