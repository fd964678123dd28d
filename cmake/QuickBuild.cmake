# The whole library as examples/run builds it, for the shortest wait on a new machine. These are the
# units of lockstep::compiled, joined by what they gain from optimisation, so that few headers are
# parsed twice. A step's work is done in the kernels, and the hot units read data, hash it and move
# it between threads. To optimise the rest would lengthen the build and shorten nothing.

set(units ${PROJECT_SOURCE_DIR}/include/lockstep/compiled)
set(hot comm.cpp core.cpp data.cpp io/chat.cpp io/records.cpp io/tokenizer.cpp records/dataset.cpp)
list(TRANSFORM hot PREPEND ${units}/)
file(GLOB rest CONFIGURE_DEPENDS ${units}/*.cpp ${units}/io/*.cpp ${units}/hub/*.cpp)
list(REMOVE_ITEM rest ${units}/simd.cpp ${hot})

add_library(lockstep_quick STATIC EXCLUDE_FROM_ALL)
target_compile_definitions(lockstep_quick INTERFACE LOCKSTEP_COMPILED)
target_link_libraries(lockstep_quick PRIVATE
  lockstep_flags lockstep::records lockstep::hub $<TARGET_NAME_IF_EXISTS:lockstep::unicode>)

# _lockstep_quick_group(<name> <level> <unit>...) compiles the units as one.
function(_lockstep_quick_group name level)
  set(source ${PROJECT_BINARY_DIR}/quick/${name}.cpp)
  list(JOIN ARGN "\"\n#include \"" paths)
  file(CONFIGURE OUTPUT ${source} CONTENT "#include \"@paths@\"\n" @ONLY)
  set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS ${level})
  target_sources(lockstep_quick PRIVATE ${source})
endfunction()

_lockstep_quick_group(kernels -O2 ${units}/simd.cpp)
_lockstep_quick_group(hot -O1 ${hot})
_lockstep_quick_group(rest -Og ${rest})
