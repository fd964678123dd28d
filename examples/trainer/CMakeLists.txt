file(GLOB_RECURSE library_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/*.hpp)
add_custom_command(OUTPUT library_sources.cpp
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${PROJECT_SOURCE_DIR}/include -DOUTPUT=library_sources.cpp
    -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS embed.cmake ${library_headers}
  COMMENT "Embedding the library's sources as the default training text")

# Each group is one translation unit, so the models and optimizers are parsed and compiled once.
set(with_models
  checkpoints.cpp eval_command.cpp forecast.cpp inference.cpp job.cpp model_source.cpp
  plan_command.cpp recipe.cpp replica.cpp run_folder.cpp sample_command.cpp tokenize_command.cpp
  train_command.cpp training.cpp)
set(with_ranks meter.cpp processes.cpp ranks.cpp signals.cpp)
set(with_text
  charts.cpp command_line.cpp config_file.cpp console.cpp flags.cpp journal.cpp main.cpp numbers.cpp
  report.cpp summary.cpp trace.cpp)
foreach(group with_models with_ranks with_text)
  set_source_files_properties(${${group}} PROPERTIES UNITY_GROUP ${group})
endforeach()

add_executable(lockstep_program ${with_models} ${with_ranks} ${with_text} library_sources.cpp)
set_target_properties(lockstep_program PROPERTIES
  OUTPUT_NAME lockstep RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
target_compile_definitions(lockstep_program PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")
target_link_libraries(lockstep_program PRIVATE lockstep::io lockstep_flags CLI11::CLI11)
if(TARGET lockstep::mpi)
  target_compile_definitions(lockstep_program PRIVATE LOCKSTEP_WITH_MPI)
  target_link_libraries(lockstep_program PRIVATE lockstep::mpi)
endif()
