#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <vector>

#include "trainer/program.hpp"

/// What Perfetto needs: named tracks, and on each, slices that nest. Returns the categories.
inline std::set<std::string> check_trace(const std::string& text, int world, int steps) {
  std::set<std::string> categories;
  std::map<int, std::string> process_names;
  std::map<int, int> steps_of_rank;
  std::map<int, std::vector<double>> open_ends;
  std::map<int, double> last_start;
  int faults = 0;
  const Json trace = Json::parse(text);
  for (const Json& event : trace.at("traceEvents")) {
    const std::string name = event.at("name");
    if (event.at("ph") == "M") {
      if (name == "process_name") {
        process_names[event.at("pid")] = event.at("args").at("name");
      }
      continue;
    }
    const int track = event.at("tid");
    const double start = event.at("ts");
    const double end = start + event.at("dur").get<double>();
    constexpr double rounding = 1e-4;
    std::vector<double>& ends = open_ends[track];
    while (!ends.empty() && ends.back() <= start + rounding) {
      ends.pop_back();
    }
    const bool nests = ends.empty() || end <= ends.back() + rounding;
    faults += event.at("ph") == "X" && start >= last_start[track] && end >= start && nests ? 0 : 1;
    ends.push_back(end);
    last_start[track] = start;
    categories.insert(event.at("cat").get<std::string>());
    steps_of_rank[event.at("pid")] += name.starts_with("step ") ? 1 : 0;
  }
  CHECK(faults == 0);
  REQUIRE(std::ssize(process_names) == world);
  CHECK_FALSE(process_names.contains(0));  // Perfetto takes that for the idle task.
  for (int rank = 0; const auto& [process, name] : process_names) {
    CHECK(name == "rank " + to_string(rank++));
    CHECK(steps_of_rank[process] == steps);
  }
  return categories;
}
