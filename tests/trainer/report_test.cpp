#include "trainer/program.hpp"
#include "trainer/trace_checks.hpp"

TEST_CASE("the trace has each rank's compute, collectives, waiting and disk") {
  const Workspace here;
  here.json(small_run + placed(3, 3) + "--offload disk --trace traces/run.json");
  CHECK(check_trace(here.read("traces/run.json"), 3, 6) ==
        std::set<std::string>{"collective", "compute", "disk", "waiting"});
}

TEST_CASE("the report stands alone, and shows names and samples as text") {
  const Workspace here;
  std::string markup;
  while (markup.size() < 1000) {
    markup += "<script>";
  }
  here.write("<img src=x>&\xFF.txt", markup);
  here.json(
      "train --layers 1 --width 16 --context 8 --steps 5 --data *img* --val *img* "
      "--out '</title>\"run'" +
      placed(2, 2));
  const std::string page = here.read("</title>\"run/report.html");
  for (const char* part :
       {"&#60;img src=x&#62;&#38;\xEF\xBF\xBD.txt", "title&#62;&#34;run", "<h2>A sample</h2>",
        "Training loss", "Throughput", "rank 1", "Memory by rank", "Where the time went"}) {
    CHECK_THAT(page, contains(part));
  }
  for (const char* part : {"<script", "<img", "<link", "href=", "url(", "\xFF"}) {
    CHECK_THAT(page, !contains(part));
  }
}

TEST_CASE("the report's curves have the whole run, also after a resume") {
  const Workspace here;
  const auto points = [&] {
    const std::string page = here.read("run/report.html");
    const std::size_t begin = page.find("points='") + 8;
    const std::string list = page.substr(begin, page.find('\'', begin) - begin);
    CHECK(list.find_first_not_of("0123456789., ") == std::string::npos);
    return std::count(list.begin(), list.end(), ',');
  };
  here.json(small_run + "--batch 1 --stop-after 1 --out run");
  CHECK(points() == 1);
  here.json("train --resume --out run");
  CHECK(points() == 6);
  here.json("train --resume --out run --steps 1200");
  CHECK(points() == 400);
}
