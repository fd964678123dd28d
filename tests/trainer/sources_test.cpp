#include "trainer/program.hpp"

TEST_CASE("the program uses only the library's public API") {
  int files = 0;
  for (const auto& entry :
       std::filesystem::recursive_directory_iterator(LOCKSTEP_TESTS_DIR "/../examples/trainer")) {
    if (!entry.is_regular_file()) {
      continue;
    }
    ++files;
    const std::string source = file_bytes(entry.path());
    for (const char* internal :
         {"detail::", "::detail", "namespace detail", "/detail/", ".group()"}) {
      INFO(entry.path() << " has " << internal);
      CHECK(source.find(internal) == std::string::npos);
    }
  }
  CHECK(files > 20);
}
