set(LOCKSTEP_PYTHON "" CACHE FILEPATH
  "A Python with torch and transformers. It adds the tests labelled pytorch, which fetch a model")

if(NOT LOCKSTEP_PYTHON)
  return()
endif()
if(NOT TARGET lockstep_program)
  message(FATAL_ERROR "LOCKSTEP_PYTHON is set, but its tests need the lockstep program")
endif()

add_executable(render_template render_template.cpp)
lockstep_link(render_template lockstep::io)

# One process runs them all, since importing PyTorch and transformers takes longer than most do.
file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.py)
list(REMOVE_ITEM files test_llama_cpp.py test_parquet.py)
set(name "pytorch: results agree with PyTorch, transformers and PEFT")
set(programs LOCKSTEP=$<TARGET_FILE:lockstep_program> LOCKSTEP_RENDER=$<TARGET_FILE:render_template>
  LOCKSTEP_NETWORKS=$<TARGET_FILE_DIR:resnet>)
add_test(NAME ${name} COMMAND ${LOCKSTEP_PYTHON} -B -m unittest --verbose ${files}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(${name} PROPERTIES
  LABELS pytorch TIMEOUT 2400 RESOURCE_LOCK hub_cache ENVIRONMENT "${programs}")

if(TARGET lockstep::parquet)
  add_executable(lockstep_without_arrow $<TARGET_OBJECTS:lockstep_program>)
  target_link_libraries(lockstep_without_arrow PRIVATE lockstep_program_code)
  set(name "pytorch: Parquet gives the tokens of JSON Lines")
  add_test(NAME ${name} COMMAND ${LOCKSTEP_PYTHON} -B -m unittest --verbose test_parquet.py
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES LABELS pytorch TIMEOUT 300 ENVIRONMENT
    "${programs};LOCKSTEP_WITHOUT_ARROW=$<TARGET_FILE:lockstep_without_arrow>")
elseif(LOCKSTEP_ALL_TESTS)
  message(SEND_ERROR "LOCKSTEP_ALL_TESTS and LOCKSTEP_PYTHON are set, but libparquet was not found")
endif()

set(LOCKSTEP_LLAMA_CPP "" CACHE PATH
  "The folder of llama.cpp's programs. With LOCKSTEP_PYTHON, it adds the test labelled llama_cpp")

if(LOCKSTEP_LLAMA_CPP)
  add_test(NAME "llama_cpp: exports agree with llama.cpp"
    COMMAND ${LOCKSTEP_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_llama_cpp.py --verbose)
  set_tests_properties("llama_cpp: exports agree with llama.cpp" PROPERTIES
    LABELS llama_cpp TIMEOUT 1200 RESOURCE_LOCK hub_cache
    ENVIRONMENT "LOCKSTEP=$<TARGET_FILE:lockstep_program>;LLAMA_CPP=${LOCKSTEP_LLAMA_CPP}")
endif()
