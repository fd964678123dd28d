set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(INCLUDE_DIR ${PROJECT_SOURCE_DIR}/include)

# structure_test(<name> <script> <variable>=<value>...). COMPILE is `lockstep_check_syntax` with
# any further arguments.
function(structure_test name script)
  cmake_parse_arguments(PARSE_ARGV 2 test "" "" "COMPILE")
  string(JOIN "$<SEMICOLON>" compile ${lockstep_check_syntax} ${test_COMPILE})
  list(TRANSFORM test_UNPARSED_ARGUMENTS PREPEND -D)
  add_test(NAME "structure: ${name}" COMMAND ${CMAKE_COMMAND} -DCOMPILE=${compile}
    ${test_UNPARSED_ARGUMENTS} -P ${here}/${script}.cmake)
  set_tests_properties("structure: ${name}" PROPERTIES LABELS structure TIMEOUT 3600)
endfunction()

structure_test("headers keep to their layers" layering INCLUDE_DIR=${INCLUDE_DIR})

set(MISSING "")
if(NOT TARGET lockstep::io)
  list(APPEND MISSING nlohmann/ pcre2)
endif()
if(NOT TARGET lockstep::records)
  list(APPEND MISSING "csv[.]h" "zlib[.]h")
endif()
if(NOT TARGET lockstep::hub)
  list(APPEND MISSING curl/ openssl/)
endif()
if(NOT TARGET lockstep::mpi)
  list(APPEND MISSING "mpi[.]h")
endif()
list(JOIN MISSING | MISSING)
option(LOCKSTEP_LONE_HEADERS "Test that every header compiles alone, which takes minutes" OFF)
if(LOCKSTEP_LONE_HEADERS)
  foreach(part RANGE 3)
    structure_test("every header compiles alone, part ${part}" alone
      INCLUDE_DIR=${INCLUDE_DIR} MISSING=${MISSING} PART=${part} PARTS=4)
  endforeach()
endif()

structure_test("stages 0 and 4 do not compile" refused TIMES=2
  "MESSAGE=The ZeRO stage must be 1, 2 or 3" COMPILE -DWRONG_STAGES ${here}/stages.cpp)

foreach(flag -ffast-math -Ofast -ffinite-math-only)
  structure_test("${flag} is refused" refused TIMES=1 "MESSAGE=cannot give the same bits"
    COMPILE ${flag} -w -E -x c++ ${INCLUDE_DIR}/lockstep/lockstep.hpp)
endforeach()

structure_test("C++17 is refused" refused TIMES=1 "MESSAGE=Lockstep needs"
  COMPILE -std=c++17 -w -E -x c++ ${INCLUDE_DIR}/lockstep/lockstep.hpp)
if(TARGET lockstep::io)
  get_target_property(core_macros lockstep::compiled_core INTERFACE_COMPILE_DEFINITIONS)
  list(TRANSFORM core_macros PREPEND -D)
  structure_test("io is refused with lockstep::compiled_core" refused TIMES=1
    "MESSAGE=Link lockstep::compiled" COMPILE ${core_macros} -w -E -x c++ ${INCLUDE_DIR}/lockstep/io.hpp)
endif()

# The checks of layers and of lone headers must find the faults in this tree.
set(faulty ${CMAKE_CURRENT_BINARY_DIR}/faulty)
file(WRITE ${faulty}/lockstep/dist/top.hpp "#pragma once\nusing Top = int;\n")
file(WRITE ${faulty}/lockstep/models/low.hpp "#pragma once\nTop borrowed();\n")
file(WRITE ${faulty}/lockstep/models/high.hpp
  "#include \"lockstep/dist/top.hpp\"\n#include \"lockstep/models/low.hpp\"\n")
structure_test("a header that leaves its layer is named" layering INCLUDE_DIR=${faulty})
structure_test("a header that lacks an include is named" alone
  INCLUDE_DIR=${faulty} PART=0 PARTS=1 COMPILE -I${faulty})
set_tests_properties("structure: a header that leaves its layer is named" PROPERTIES
  PASS_REGULAR_EXPRESSION "models/high.hpp may not reach lockstep/dist/top.hpp")
set_tests_properties("structure: a header that lacks an include is named" PROPERTIES
  PASS_REGULAR_EXPRESSION "does not compile alone.*models/low.hpp")

# Every public name is in the manual. The check fails if python3 or universal-ctags is missing.
file(WRITE ${faulty}_manual/include/lockstep/names.hpp [[
namespace lockstep {
struct Shown { int member; };
namespace detail { int hidden(); }
template <class T> requires true
int in_comment(T);
using InProse = int;
namespace below { constexpr int absent = 0; }
}
]])
file(WRITE ${faulty}_manual/README.md "InProse, `below`.\n```cpp\nShown x;  // in_comment\n```\n")
set(check_names python3 ${here}/public_names.py check)
set(complete "structure: every public name is in the manual")
set(incomplete "structure: the public names that a manual lacks are named")
add_test(NAME ${complete} COMMAND ${check_names} ${PROJECT_SOURCE_DIR})
add_test(NAME ${incomplete} COMMAND ${check_names} ${faulty}_manual)
set_tests_properties(${complete} ${incomplete} PROPERTIES LABELS structure)
set_tests_properties(${incomplete} PROPERTIES
  PASS_REGULAR_EXPRESSION "names.hpp: InProse below::absent in_comment\n")

file(GLOB_RECURSE watched CONFIGURE_DEPENDS ${INCLUDE_DIR}/*.hpp)
include(includes.cmake)
set(text "")
foreach(header IN LISTS usable)
  string(APPEND text "#include <${header}>\n")
endforeach()
string(APPEND text "#include \"structure/two_units.cpp\"\n")
file(CONFIGURE OUTPUT first_unit.cpp CONTENT "${text}")
file(CONFIGURE OUTPUT second_unit.cpp CONTENT "#define SECOND_UNIT\n${text}")
add_executable(two_units
  ${CMAKE_CURRENT_BINARY_DIR}/first_unit.cpp ${CMAKE_CURRENT_BINARY_DIR}/second_unit.cpp)
target_include_directories(two_units PRIVATE ..)
target_link_libraries(two_units PRIVATE lockstep_everything lockstep_flags)
add_test(NAME "structure: two translation units link and share a rank's state" COMMAND two_units)
set_tests_properties("structure: two translation units link and share a rank's state"
  PROPERTIES LABELS structure)

# That program includes every header and makes no module or optimizer, so it needs no vtable.
set(unused "structure: a class that a program does not use is not compiled")
add_test(NAME ${unused} COMMAND ${CMAKE_NM} --demangle $<TARGET_FILE:two_units>)
set_tests_properties(${unused} PROPERTIES LABELS structure
  PASS_REGULAR_EXPRESSION seed_in_second_unit FAIL_REGULAR_EXPRESSION "vtable for lockstep::")
