file(GLOB_RECURSE all_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/* *.?pp)
add_custom_command(OUTPUT library_sources.cpp
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${PROJECT_SOURCE_DIR}/include -DOUTPUT=library_sources.cpp
    -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS embed.cmake ${all_sources}
  COMMENT "Embedding the library's sources as the default training text")
# As a source of the program, a generated file would make all of it wait for the library's build.
add_library(lockstep_program_text STATIC library_sources.cpp)
target_compile_features(lockstep_program_text PRIVATE cxx_std_20)

# All of the program but `main`, for its unit tests to link too. It is one translation unit, so that
# the headers are parsed once.
file(GLOB sources CONFIGURE_DEPENDS */*.cpp cli/flags/*.cpp)
add_library(lockstep_program_code STATIC ${sources})
set_target_properties(lockstep_program_code PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# Headers are named from examples/, as "trainer/cli/flags.hpp".
target_include_directories(lockstep_program_code PUBLIC ..)
target_compile_definitions(lockstep_program_code PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")
lockstep_link(lockstep_program_code lockstep::records lockstep::hub)
target_link_libraries(lockstep_program_code PRIVATE
  lockstep_program_text CLI11::CLI11 tomlplusplus::tomlplusplus)
if(TARGET lockstep::mpi)
  target_compile_definitions(lockstep_program_code PRIVATE LOCKSTEP_WITH_MPI)
  target_link_libraries(lockstep_program_code PRIVATE lockstep::mpi)
endif()

add_executable(lockstep_program main.cpp)
set_target_properties(lockstep_program PROPERTIES
  OUTPUT_NAME lockstep RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# The linker keeps the first copy of a template, and these are faster than the program's own.
set(faster $<IF:$<TARGET_EXISTS:lockstep_quick>,lockstep_quick,lockstep_compiled_io>)
target_link_libraries(lockstep_program PRIVATE $<TARGET_OBJECTS:${faster}> lockstep_program_code)
if(TARGET lockstep::parquet)
  target_link_libraries(lockstep_program PRIVATE lockstep::parquet)
  # Arrow is often outside the loader's folders.
  set_target_properties(lockstep_program PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()
