#include "trainer/report/exact_match.hpp"

#include <nlohmann/json.hpp>

#include "trainer/report/numbers.hpp"
#include "trainer/report/text.hpp"

namespace lockstep::trainer {

std::string ExactMatch::percent() const {
  return fixed_text(100 * share(), 1) + '%';
}

std::string ExactMatch::misses_text() const {
  std::string text = misses.empty() ? "" : "\nSome misses:\n";
  for (const Miss& miss : misses) {
    text += concat("\n  prompt     ", one_line(excerpt(miss.prompt, 200)), "\n  expected   ",
                   one_line(excerpt(miss.answer, 200)), "\n  predicted  ",
                   one_line(excerpt(miss.prediction, 200)), '\n');
  }
  return text;
}

nlohmann::ordered_json ExactMatch::misses_json() const {
  nlohmann::ordered_json list = nlohmann::ordered_json::array();
  for (const Miss& miss : misses) {
    list.push_back(
        {{"prompt", miss.prompt}, {"answer", miss.answer}, {"prediction", miss.prediction}});
  }
  return list;
}

}  // namespace lockstep::trainer
