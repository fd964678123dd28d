#include "trainer/program.hpp"

#ifndef LOCKSTEP_TUTORIAL  // The build gives the path of its own.
#define LOCKSTEP_TUTORIAL "09_fine_tune"
#endif

TEST_CASE("the fine-tuning tutorial learns, and resumes on other ranks to the same weights") {
  const Workspace here;
  here.json(small_run + "--out base");
  const auto tutorial = [&](const std::string& arguments) {
    const Ended ended =
        Child(here.path(), "'" LOCKSTEP_TUTORIAL "' base text.txt " + arguments).wait();
    INFO(ended.err);
    REQUIRE(ended.status == 0);
    return ended.out;
  };
  const std::string whole = tutorial("whole 2");
  const std::string first_part = tutorial("stopped 3 15");
  CHECK_THAT(first_part, contains("step  0: ") && !contains("step 20: "));
  CHECK(first_part + tutorial("stopped 1") == whole);
  CHECK(here.same_weights("stopped", "whole"));
  CHECK(here.same_weights("stopped/best", "whole/best"));
  const std::string eval = "eval --data text.txt --model ";
  CHECK(here.json(eval + "whole")["loss"] < here.json(eval + "base")["loss"]);

  const std::string source = file_bytes(LOCKSTEP_TESTS_DIR "/../examples/09_fine_tune.cpp");
  CHECK(std::count(source.begin(), source.end(), '\n') < 80);
  CHECK_THAT(source, !contains("detail"));
}
