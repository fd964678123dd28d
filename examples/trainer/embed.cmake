# Writes OUTPUT, a source file that defines library_sources() as the text of the headers in FOLDER,
# and source_hash() as a hash of all the C++ there and in the program.

file(GLOB_RECURSE headers "${FOLDER}/*.hpp")
set(literals "")
foreach(header IN LISTS headers)
  file(READ "${header}" text)
  string(APPEND literals "  text += R\"embedded(${text})embedded\";\n")
endforeach()
file(GLOB_RECURSE sources "${FOLDER}/*" "${CMAKE_CURRENT_LIST_DIR}/*")
list(FILTER sources INCLUDE REGEX "[.]([chi]pp|inc)$")
set(hashes "")
foreach(source IN LISTS sources)
  file(SHA1 "${source}" hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA1 hash "${hashes}")
file(WRITE "${OUTPUT}" "#include <string>
// NOLINTBEGIN
namespace lockstep::trainer {
std::string library_sources() {
  std::string text;
${literals}  return text;
}
std::string source_hash() { return \"${hash}\"; }
}
// NOLINTEND
")
