file(GLOB_RECURSE library_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/*.hpp)
add_custom_command(OUTPUT library_sources.cpp
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${PROJECT_SOURCE_DIR}/include -DOUTPUT=library_sources.cpp
    -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS embed.cmake ${library_headers}
  COMMENT "Embedding the library's sources as the default training text")

# Each group is one translation unit, so the models and optimizers are parsed and compiled once.
file(GLOB with_models CONFIGURE_DEPENDS commands/*.cpp forecast/*.cpp job/*.cpp run/*.cpp)
file(GLOB with_ranks CONFIGURE_DEPENDS system/processes.cpp system/ranks.cpp)
foreach(group with_models with_ranks)
  set_source_files_properties(${${group}} PROPERTIES UNITY_GROUP ${group})
endforeach()

# What runs once, before or after the work, would only be slow to optimise.
file(GLOB_RECURSE with_text CONFIGURE_DEPENDS cli/*.cpp report/*.cpp)
list(APPEND with_text system/console.cpp)
add_library(lockstep_program_text STATIC ${with_text})
set_target_properties(lockstep_program_text PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_definitions(lockstep_program_text PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")
# Headers are named from examples/, as "trainer/cli/flags.hpp".
target_include_directories(lockstep_program_text PUBLIC ..)
target_compile_options(lockstep_program_text PRIVATE -O0)
target_link_libraries(lockstep_program_text
  PUBLIC lockstep::records $<TARGET_NAME_IF_EXISTS:lockstep::unicode> lockstep_flags
  PRIVATE CLI11::CLI11)

# All of the program but `main`, for its unit tests to link too.
add_library(lockstep_program_code STATIC ${with_models} ${with_ranks} library_sources.cpp)
set_target_properties(lockstep_program_code PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
target_link_libraries(lockstep_program_code PUBLIC lockstep_program_text)
target_link_libraries(lockstep_program_text INTERFACE lockstep_program_code)
if(TARGET lockstep::mpi)
  target_compile_definitions(lockstep_program_code PRIVATE LOCKSTEP_WITH_MPI)
  target_link_libraries(lockstep_program_code PRIVATE lockstep::mpi)
endif()

add_executable(lockstep_program main.cpp)
set_target_properties(lockstep_program PROPERTIES
  OUTPUT_NAME lockstep RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(lockstep_program PRIVATE lockstep_program_code)
