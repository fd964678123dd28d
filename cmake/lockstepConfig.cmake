# What find_package(lockstep) reads. The components are compiled, io, unicode, records, parquet,
# hub and mpi.

include(CMakeFindDependencyMacro)
find_dependency(Threads)
if(NOT TARGET Eigen3::Eigen)
  find_dependency(Eigen3 NO_MODULE)
endif()

include("${CMAKE_CURRENT_LIST_DIR}/lockstepTargets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/OptionalTargets.cmake")

foreach(_lockstep_part IN LISTS lockstep_FIND_COMPONENTS)
  if(TARGET lockstep::${_lockstep_part})
    set(lockstep_${_lockstep_part}_FOUND TRUE)
  else()
    set(lockstep_${_lockstep_part}_FOUND FALSE)
    if(lockstep_FIND_REQUIRED_${_lockstep_part})
      set(lockstep_FOUND FALSE)
      string(CONCAT lockstep_NOT_FOUND_MESSAGE
        "The component ${_lockstep_part} is not available. Lockstep has compiled; io, which needs "
        "nlohmann/json, PCRE2 and xxHash; unicode, which needs those and utf8proc; records, which "
        "needs those of io, libcsv and zlib; parquet, which needs those and Arrow's libparquet; "
        "hub, which needs those of io, libcurl and OpenSSL; "
        "and mpi, which needs an MPI library.")
    endif()
  endif()
endforeach()
unset(_lockstep_part)
