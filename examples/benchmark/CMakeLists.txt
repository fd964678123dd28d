# The benchmarks are built only on request: cmake --build build --target benchmarks

add_custom_target(benchmarks)

function(lockstep_benchmark name)
  add_executable(benchmark_${name} ${name}.cpp)
  lockstep_link(benchmark_${name} ${ARGN})
  target_compile_options(benchmark_${name} PRIVATE -O2)
  add_dependencies(benchmarks benchmark_${name})
endfunction()

# The peak and Eigen's product need this CPU's instructions at compile time.
set(native -march=native -ffp-contract=fast
  $<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},x86_64>:-mprefer-vector-width=512>)

lockstep_benchmark(threads lockstep::lockstep)

lockstep_benchmark(peak lockstep::lockstep)
target_compile_options(benchmark_peak PRIVATE ${native})

find_package(OpenBLAS QUIET NO_MODULE)
if(OpenBLAS_FOUND)
  lockstep_benchmark(gemm lockstep::lockstep ${OpenBLAS_LIBRARIES})
  target_compile_options(benchmark_gemm PRIVATE ${native})
  target_include_directories(benchmark_gemm SYSTEM PRIVATE ${OpenBLAS_INCLUDE_DIRS})
endif()

if(TARGET lockstep::mpi)
  lockstep_benchmark(collectives lockstep::mpi)
endif()

if(TARGET lockstep::io)
  lockstep_benchmark(saving lockstep::io)
endif()
