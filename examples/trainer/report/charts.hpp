#pragma once

// Charts as HTML with inline SVG. They take plain text, and escape it themselves.

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::trainer::html {

/// Any bytes as HTML that shows them as text, in an element or in an attribute.
std::string escaped(std::string_view text);

struct Point {
  double step = 0;
  double value = 0;
};

struct Curve {
  std::string title;
  std::vector<Point> points;  ///< Finite, and in the order of their steps.
  bool from_zero = false;
  /// A second curve of few points, each of which is marked.
  std::string other_name{};
  std::vector<Point> other{};
};

std::string curve_chart(const Curve& curve);

struct Bar {
  std::string label;
  std::vector<double> parts;
};

/// A table with a row for each bar: its parts as text, and stacked on a scale that all rows share.
std::string bar_table(const std::vector<std::string>& part_names, const std::vector<Bar>& bars,
                      const std::function<std::string(double)>& as_text);

}  // namespace lockstep::trainer::html
