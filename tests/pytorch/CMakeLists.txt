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

foreach(subject adapters models tokenizers templates conversations)
  add_test(NAME "pytorch: ${subject} agree with transformers"
    COMMAND ${LOCKSTEP_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_${subject}.py --verbose)
  set_tests_properties("pytorch: ${subject} agree with transformers" PROPERTIES
    LABELS pytorch TIMEOUT 1200 RESOURCE_LOCK hub_cache
    ENVIRONMENT
    "LOCKSTEP=$<TARGET_FILE:lockstep_program>;LOCKSTEP_RENDER=$<TARGET_FILE:render_template>")
endforeach()

set(LOCKSTEP_LLAMA_CPP "" CACHE PATH
  "The folder of llama.cpp's programs. With LOCKSTEP_PYTHON, it adds the test labelled llama_cpp")

if(LOCKSTEP_LLAMA_CPP)
  add_test(NAME "llama_cpp: exports agree with llama.cpp"
    COMMAND ${LOCKSTEP_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_llama_cpp.py --verbose)
  set_tests_properties("llama_cpp: exports agree with llama.cpp" PROPERTIES
    LABELS llama_cpp TIMEOUT 1200 RESOURCE_LOCK hub_cache
    ENVIRONMENT "LOCKSTEP=$<TARGET_FILE:lockstep_program>;LLAMA_CPP=${LOCKSTEP_LLAMA_CPP}")
endif()

add_test(NAME "pytorch: a ResNet and an encoder fine-tune as in PyTorch"
  COMMAND ${LOCKSTEP_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_networks.py --verbose)
set_tests_properties("pytorch: a ResNet and an encoder fine-tune as in PyTorch" PROPERTIES
  LABELS pytorch TIMEOUT 1200 RESOURCE_LOCK hub_cache
  ENVIRONMENT LOCKSTEP_NETWORKS=$<TARGET_FILE_DIR:resnet>)
