set(LOCKSTEP_PYTHON "" CACHE FILEPATH
  "A Python with torch and transformers. It adds the tests labelled pytorch, which fetch a model")

if(NOT LOCKSTEP_PYTHON)
  return()
endif()
if(NOT TARGET lockstep_program)
  message(FATAL_ERROR "LOCKSTEP_PYTHON is set, but its tests need the lockstep program")
endif()

add_executable(render_template render_template.cpp)
target_link_libraries(render_template PRIVATE lockstep::io lockstep_flags)
target_compile_options(render_template PRIVATE -O0)

foreach(subject models tokenizers templates)
  add_test(NAME "pytorch: ${subject} agree with transformers"
    COMMAND ${LOCKSTEP_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_${subject}.py --verbose)
  set_tests_properties("pytorch: ${subject} agree with transformers" PROPERTIES
    LABELS pytorch TIMEOUT 1200 RESOURCE_LOCK hub_cache
    ENVIRONMENT
    "LOCKSTEP=$<TARGET_FILE:lockstep_program>;LOCKSTEP_RENDER=$<TARGET_FILE:render_template>")
endforeach()
