#include "trainer/report/charts.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <iomanip>
#include <numeric>

#include "trainer/report/numbers.hpp"
#include "trainer/report/text.hpp"

namespace lockstep::trainer::html {

namespace {

/// An axis that runs between multiples of 1, 2 or 5 times a power of ten.
class Axis {
 public:
  Axis(double least, double most, double least_tick, double from, double to)
      : from_(from), to_(to) {
    const double rough = std::max({(most - least) / 5, std::abs(most) * 1e-4, least_tick});
    const double power = std::pow(10, std::floor(std::log10(rough)));
    const double ratio = rough / power;
    tick_ = power * (ratio <= 1 ? 1 : ratio <= 2 ? 2 : ratio <= 5 ? 5 : 10);
    first_ = std::floor(least / tick_);
    ticks_ = std::max(1, static_cast<int>(std::ceil(most / tick_) - first_));
  }

  int ticks() const { return ticks_; }
  double value(int tick) const { return (first_ + tick) * tick_; }
  std::string place(double at) const {
    return fixed_text(from_ + (to_ - from_) * (at / tick_ - first_) / ticks_, 1);
  }

 private:
  double from_;
  double to_;
  double tick_ = 1;
  double first_ = 0;
  int ticks_ = 1;
};

std::string tick_text(double value) {
  return value >= 1000 && value < 1e9 ? count_text(static_cast<std::size_t>(std::llround(value)))
                                      : concat(std::setprecision(5), value);
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string html;
  for (const char byte : printable(text)) {
    const bool special = std::string_view("&<>\"'").find(byte) != std::string_view::npos;
    html += special ? concat("&#", static_cast<int>(byte), ';') : std::string(1, byte);
  }
  return html;
}

std::string curve_chart(const Curve& curve) {
  const std::vector<Point>& points = curve.points;
  const std::string title = escaped(curve.title);
  if (points.empty()) {
    return concat("<figure><figcaption>", title, "</figcaption><p>No steps.</p></figure>\n");
  }
  std::vector<Point> both = points;
  both.insert(both.end(), curve.other.begin(), curve.other.end());
  const auto [lowest, highest] = std::minmax_element(
      both.begin(), both.end(), [](Point one, Point other) { return one.value < other.value; });
  const auto [first, last] = std::minmax_element(
      both.begin(), both.end(), [](Point one, Point other) { return one.step < other.step; });
  const Axis across(first->step, last->step, 1, 62, 440);
  const Axis up(curve.from_zero ? 0 : lowest->value, highest->value, 1e-12, 200, 10);

  const std::string key =
      curve.other.empty() ? "" : ", and <i class='key c1'></i>" + escaped(curve.other_name);
  std::string svg = concat("<figure><figcaption>", title, key, "</figcaption>",
                           "<svg viewBox='0 0 470 240' role='img' aria-label='", title, "'>\n");
  for (int tick = 0; tick <= up.ticks(); ++tick) {
    const std::string y = up.place(up.value(tick));
    svg += concat("<path class='grid' d='M62 ", y, "H440'/><text x='56' dy='4' y='", y,
                  "' text-anchor='end'>", tick_text(up.value(tick)), "</text>\n");
  }
  for (int tick = 0; tick <= across.ticks(); ++tick) {
    svg += concat("<text y='218' x='", across.place(across.value(tick)), "' text-anchor='middle'>",
                  tick_text(across.value(tick)), "</text>\n");
  }
  const auto line = [&](const std::vector<Point>& all, std::size_t first_marked) {
    std::string places;
    std::string marks;
    for (std::size_t index = 0; index < all.size(); ++index) {
      const std::string x = across.place(all[index].step);
      const std::string y = up.place(all[index].value);
      places += concat(x, ',', y, ' ');
      marks += index < first_marked ? "" : concat("<circle r='2.5' cx='", x, "' cy='", y, "'/>");
    }
    return concat("<polyline points='", places, "'/>\n", marks);
  };
  svg +=
      "<text x='251' y='236' text-anchor='middle'>step</text>\n" + line(points, points.size() - 1);
  if (!curve.other.empty()) {
    svg += "<g class='other'>" + line(curve.other, 0) + "</g>";
  }
  return svg + "</svg></figure>\n";
}

std::string bar_table(const std::vector<std::string>& part_names, const std::vector<Bar>& bars,
                      const std::function<std::string(double)>& as_text) {
  double longest = 1e-12;
  for (const Bar& bar : bars) {
    longest = std::max(longest, std::accumulate(bar.parts.begin(), bar.parts.end(), 0.0));
  }
  std::string html = "<div class='wide'><table class='bars'><tr><th></th><th></th>";
  for (std::size_t part = 0; part < part_names.size(); ++part) {
    html += concat("<th><i class='key c", part, "'></i>", escaped(part_names[part]), "</th>");
  }
  for (const Bar& bar : bars) {
    html += concat("</tr>\n<tr><th>", escaped(bar.label), "</th><td class='bar'>");
    for (std::size_t part = 0; part < bar.parts.size(); ++part) {
      html += concat("<i class='c", part,
                     "' style='width:", fixed_text(99.9 * bar.parts[part] / longest, 2), "%'></i>");
    }
    for (const double part : bar.parts) {
      html += "</td><td>" + escaped(as_text(part));
    }
    html += "</td>";
  }
  return html + "</tr></table></div>\n";
}

}  // namespace lockstep::trainer::html
