# Defines the optional targets, each if what it needs is installed. The installed package reads this
# file too, so they follow the consumer's machine and not the packager's.

function(_lockstep_optional_target name)
  cmake_parse_arguments(PARSE_ARGV 1 needs "" "" "LIBRARIES;FOLDERS;INCLUDES;DEFINITIONS")
  get_target_property(imported lockstep::lockstep IMPORTED)
  if(imported)
    set(target lockstep::${name})
    add_library(${target} INTERFACE IMPORTED)
  else()
    set(target lockstep_${name})
    add_library(${target} INTERFACE)
    add_library(lockstep::${name} ALIAS ${target})
  endif()
  target_link_libraries(${target} INTERFACE lockstep::lockstep ${needs_LIBRARIES})
  target_link_directories(${target} INTERFACE ${needs_FOLDERS})
  target_include_directories(${target} SYSTEM INTERFACE ${needs_INCLUDES})
  target_compile_definitions(${target} INTERFACE ${needs_DEFINITIONS})
endfunction()

function(_lockstep_headers result)
  get_target_property(imported lockstep::lockstep IMPORTED)
  cmake_path(SET headers NORMALIZE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../include)
  if(imported)
    get_target_property(headers lockstep::lockstep INTERFACE_INCLUDE_DIRECTORIES)
  endif()
  set(${result} ${headers} PARENT_SCOPE)
endfunction()

function(_lockstep_find_io)
  if(NOT TARGET nlohmann_json::nlohmann_json)
    find_package(nlohmann_json 3.9 QUIET)
  endif()
  find_path(LOCKSTEP_PCRE2_INCLUDE_DIR pcre2.h)
  find_library(LOCKSTEP_PCRE2_LIBRARY pcre2-8)
  find_path(LOCKSTEP_XXHASH_INCLUDE_DIR xxhash.h)
  if(TARGET nlohmann_json::nlohmann_json AND LOCKSTEP_PCRE2_INCLUDE_DIR AND LOCKSTEP_PCRE2_LIBRARY
      AND LOCKSTEP_XXHASH_INCLUDE_DIR)
    _lockstep_optional_target(io
      LIBRARIES nlohmann_json::nlohmann_json ${LOCKSTEP_PCRE2_LIBRARY}
      INCLUDES ${LOCKSTEP_PCRE2_INCLUDE_DIR} ${LOCKSTEP_XXHASH_INCLUDE_DIR})
  endif()
endfunction()

function(_lockstep_find_unicode)
  find_path(LOCKSTEP_UTF8PROC_INCLUDE_DIR utf8proc.h)
  find_library(LOCKSTEP_UTF8PROC_LIBRARY utf8proc)
  if(TARGET lockstep::io AND LOCKSTEP_UTF8PROC_INCLUDE_DIR AND LOCKSTEP_UTF8PROC_LIBRARY)
    _lockstep_optional_target(unicode
      LIBRARIES lockstep::io ${LOCKSTEP_UTF8PROC_LIBRARY}
      INCLUDES ${LOCKSTEP_UTF8PROC_INCLUDE_DIR}
      DEFINITIONS LOCKSTEP_WITH_UTF8PROC)
  endif()
endfunction()

function(_lockstep_find_records)
  if(NOT TARGET ZLIB::ZLIB)
    find_package(ZLIB QUIET)
  endif()
  find_path(LOCKSTEP_CSV_INCLUDE_DIR csv.h)
  find_library(LOCKSTEP_CSV_LIBRARY csv)
  if(TARGET lockstep::io AND TARGET ZLIB::ZLIB AND LOCKSTEP_CSV_INCLUDE_DIR AND LOCKSTEP_CSV_LIBRARY)
    _lockstep_optional_target(records
      LIBRARIES lockstep::io ZLIB::ZLIB ${LOCKSTEP_CSV_LIBRARY}
      INCLUDES ${LOCKSTEP_CSV_INCLUDE_DIR})
  endif()
endfunction()

# Linking the target adds one object file, which is all that makes read_dataset read Parquet.
function(_lockstep_find_parquet)
  find_package(Parquet CONFIG QUIET)
  if(NOT TARGET lockstep::records OR NOT Parquet_FOUND OR NOT TARGET Parquet::parquet_shared
      OR Parquet_VERSION VERSION_LESS 21)
    return()
  endif()
  _lockstep_headers(headers)
  add_library(lockstep_parquet_rows OBJECT EXCLUDE_FROM_ALL
    ${headers}/lockstep/compiled/parquet/rows.cpp)
  set_target_properties(lockstep_parquet_rows PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_link_libraries(lockstep_parquet_rows PRIVATE lockstep::lockstep Parquet::parquet_shared)
  target_compile_options(lockstep_parquet_rows PRIVATE -O2)
  # The libraries go by their paths, since conda's include folder has its own zlib and nlohmann/json.
  get_target_property(parquet Parquet::parquet_shared LOCATION)
  get_target_property(arrow Arrow::arrow_shared LOCATION)
  # conda's builds need the newer libstdc++ beside them.
  cmake_path(REPLACE_FILENAME parquet libstdc++.so.6 OUTPUT_VARIABLE runtime)
  if(NOT EXISTS ${runtime})
    set(runtime "")
  endif()
  _lockstep_optional_target(parquet LIBRARIES lockstep::records
    $<TARGET_OBJECTS:lockstep_parquet_rows> ${parquet} ${arrow} ${runtime})
endfunction()

function(_lockstep_find_hub)
  find_path(LOCKSTEP_CURL_INCLUDE_DIR curl/curl.h)
  find_library(LOCKSTEP_CURL_LIBRARY curl)
  find_path(LOCKSTEP_CRYPTO_INCLUDE_DIR openssl/evp.h)
  find_library(LOCKSTEP_CRYPTO_LIBRARY crypto)
  if(TARGET lockstep::io AND LOCKSTEP_CURL_INCLUDE_DIR AND LOCKSTEP_CURL_LIBRARY
      AND LOCKSTEP_CRYPTO_INCLUDE_DIR AND LOCKSTEP_CRYPTO_LIBRARY)
    # A download loads the two libraries by name. Their folders go on the program's search path.
    set(folders "")
    set(sonames "")
    foreach(library CURL CRYPTO)
      file(REAL_PATH ${LOCKSTEP_${library}_LIBRARY} path)
      cmake_path(GET path PARENT_PATH folder)
      string(REGEX MATCH "[^/]+\\.so\\.(1\\.1|[0-9]+)" soname ${path})
      list(APPEND folders ${folder})
      if(soname)
        list(APPEND sonames LOCKSTEP_${library}_SONAME="${soname}")
      endif()
    endforeach()
    _lockstep_optional_target(hub
      LIBRARIES lockstep::io ${CMAKE_DL_LIBS} FOLDERS ${folders} DEFINITIONS ${sonames}
      INCLUDES ${LOCKSTEP_CURL_INCLUDE_DIR} ${LOCKSTEP_CRYPTO_INCLUDE_DIR})
  endif()
endfunction()

# Debian's openmpi-bin has a compiler wrapper but no headers, and FindMPI then stops CMake.
function(_lockstep_mpi_lacks_headers result)
  get_filename_component(beside_mpiexec "${MPIEXEC_EXECUTABLE}" DIRECTORY)
  find_program(_lockstep_wrapper NAMES ${MPI_CXX_COMPILER} mpicxx${MPI_EXECUTABLE_SUFFIX}
    HINTS ${beside_mpiexec} ${MPI_HOME} ENV MPI_HOME PATH_SUFFIXES bin NO_CACHE)
  execute_process(COMMAND ${_lockstep_wrapper} -showme:incdirs
    OUTPUT_VARIABLE folders OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  string(REGEX MATCH "^/[^ ]*" headers "${folders}")
  set(${result} OFF PARENT_SCOPE)
  if(headers AND NOT EXISTS "${headers}")
    message(STATUS "lockstep::mpi is left out, since Open MPI's headers are not in ${headers}")
    set(${result} ON PARENT_SCOPE)
  endif()
endfunction()

# FindMPI makes its target even when it finds nothing, so only the variable tells.
function(_lockstep_find_mpi)
  _lockstep_mpi_lacks_headers(broken)
  if(NOT MPI_CXX_FOUND AND NOT broken)
    set(MPI_CXX_SKIP_MPICXX ON)
    find_package(MPI QUIET COMPONENTS CXX)
  endif()
  if(MPI_CXX_FOUND)
    _lockstep_optional_target(mpi LIBRARIES MPI::MPI_CXX)
  endif()
endfunction()

# Builds the units in one folder of lockstep/compiled, always optimised, as a part of
# lockstep::compiled.
function(_lockstep_compiled_part name folder)
  _lockstep_headers(headers)
  file(GLOB units CONFIGURE_DEPENDS ${headers}/lockstep/compiled/${folder}*.cpp)
  set(target lockstep_compiled_${name})
  add_library(${target} STATIC EXCLUDE_FROM_ALL ${units})
  # Joined, the units share their parsing and their templates, which halves the first build.
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON
    EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  set_source_files_properties(${headers}/lockstep/compiled/simd.cpp PROPERTIES
    SKIP_UNITY_BUILD_INCLUSION ON)
  target_link_libraries(${target} PUBLIC lockstep::lockstep PRIVATE ${ARGN})
  string(TOUPPER LOCKSTEP_DETAIL_LINKS_${name} linked)
  target_compile_definitions(${target} INTERFACE LOCKSTEP_COMPILED PUBLIC ${linked})
  # Position-independent code otherwise keeps GCC from inlining one of its functions in another.
  target_compile_options(${target} PRIVATE -O2 -fno-semantic-interposition)
  target_link_libraries(lockstep_compiled INTERFACE ${target})
endfunction()

function(_lockstep_add_compiled)
  add_library(lockstep_compiled INTERFACE)
  add_library(lockstep::compiled ALIAS lockstep_compiled)
  _lockstep_compiled_part(core "")
  add_library(lockstep::compiled_core ALIAS lockstep_compiled_core)
  if(TARGET lockstep::io)
    _lockstep_compiled_part(io io/
      lockstep_compiled_core lockstep::io $<TARGET_NAME_IF_EXISTS:lockstep::unicode>)
  endif()
  if(TARGET lockstep::records)
    _lockstep_compiled_part(records records/ lockstep_compiled_io lockstep::records)
  endif()
  if(TARGET lockstep::hub)
    _lockstep_compiled_part(hub hub/ lockstep_compiled_io lockstep::hub)
  endif()
endfunction()

if(NOT TARGET lockstep::io)
  _lockstep_find_io()
endif()
if(NOT TARGET lockstep::unicode)
  _lockstep_find_unicode()
endif()
if(NOT TARGET lockstep::records)
  _lockstep_find_records()
endif()
if(NOT TARGET lockstep::parquet)
  _lockstep_find_parquet()
endif()
if(NOT TARGET lockstep::hub)
  _lockstep_find_hub()
endif()
if(NOT TARGET lockstep::mpi)
  _lockstep_find_mpi()
endif()
if(NOT TARGET lockstep::compiled)
  _lockstep_add_compiled()
endif()
