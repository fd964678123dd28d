# With LOCKSTEP_PRECOMPILED, Clang parses the library once, as a precompiled header, and makes the
# code of its inline functions once, at -O1. A program then compiles only its own lines, at -O0.

option(LOCKSTEP_PRECOMPILED "Compile the library once for all the project's programs" OFF)
if(LOCKSTEP_PRECOMPILED AND NOT (CMAKE_CXX_COMPILER_ID STREQUAL "Clang"
    AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 19 AND TARGET lockstep::records))
  message(NOTICE "Without Clang 19 and lockstep::records, each program compiles the library again")
  set(LOCKSTEP_PRECOMPILED OFF)
endif()

# lockstep_use_precompiled(<target>...) does nothing unless the option is on.
function(lockstep_use_precompiled)
  if(LOCKSTEP_PRECOMPILED)
    foreach(target IN LISTS ARGN)
      target_precompile_headers(${target} REUSE_FROM lockstep_precompiled)
      target_link_libraries(${target} PRIVATE lockstep_precompiled)
    endforeach()
  endif()
endfunction()

if(NOT LOCKSTEP_PRECOMPILED)
  return()
endif()

# The header is read as it was parsed, at -O0, which Clang allows only if it does not compare flags.
set(source ${PROJECT_BINARY_DIR}/precompiled.cpp)
file(CONFIGURE OUTPUT ${source} CONTENT "")
set_source_files_properties(${source} PROPERTIES
  COMPILE_FLAGS "-O1 -Xclang -building-pch-with-obj -Xclang -fno-validate-pch")

set(CMAKE_PCH_PROLOGUE "") # By default it marks the headers as the system's, which hides warnings.
add_library(lockstep_precompiled STATIC ${source})
target_compile_options(lockstep_precompiled PUBLIC -O0 -pthread PRIVATE -fpch-codegen)
target_link_libraries(lockstep_precompiled PUBLIC
  lockstep_flags lockstep::records $<TARGET_NAME_IF_EXISTS:lockstep::unicode>)
# Not nn.hpp, whose names other programs must not meet, and not MPI, which each would have to load.
target_precompile_headers(lockstep_precompiled PRIVATE
  <lockstep/lockstep.hpp> <lockstep/io.hpp> <lockstep/train.hpp> <lockstep/export/export.hpp>
  <lockstep/records/dataset.hpp> <lockstep/plan/fit.hpp> <lockstep/plan/forecast.hpp>
  <lockstep/plan/layouts.hpp> <lockstep/chat/saved_chat.hpp> <lockstep/train/stop_signals.hpp>)

# The object holds functions that nothing calls, and some of those need symbols that libstdc++ hides.
target_link_options(lockstep_precompiled INTERFACE LINKER:--gc-sections)
# Every program links that one large object, which takes the default linker seconds.
include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=mold LOCKSTEP_MOLD)
if(LOCKSTEP_MOLD)
  target_link_options(lockstep_precompiled INTERFACE -fuse-ld=mold)
endif()
