# Writes OUTPUT, a source file that defines library_sources() as the text of the headers in FOLDER.

file(GLOB_RECURSE headers "${FOLDER}/*.hpp")
set(literals "")
foreach(header IN LISTS headers)
  file(READ "${header}" text)
  string(APPEND literals "  text += R\"embedded(${text})embedded\";\n")
endforeach()
file(WRITE "${OUTPUT}" "#include <string>
// NOLINTBEGIN
namespace lockstep::trainer {
std::string library_sources() {
  std::string text;
${literals}  return text;
}
}
// NOLINTEND
")
