#include <nlohmann/json.hpp>

#include "trainer/cli/flags.hpp"

#include "support/catch.hpp"
#include "trainer/program.hpp"

namespace flags_test {

using lockstep::trainer::Flags;
using lockstep::trainer::overlay;

TEST_CASE("a flag replaces the earlier flags that it repeats or excludes, and no others") {
  const Flags earlier{{"steps", {"9"}},
                      {"lr", {"1"}},
                      {"val", {"v"}},
                      {"prompt-column", {"q"}},
                      {"answer-column", {"a"}}};
  CHECK(
      overlay({{"epochs", {"2"}}, {"lr", {"3"}}, {"val-fraction", {"0.2"}}, {"text-column", {"0"}}},
              earlier) ==
      Flags{{"epochs", {"2"}}, {"lr", {"3"}}, {"val-fraction", {"0.2"}}, {"text-column", {"0"}}});

  const std::string zero = GENERATE("0", "0.0", "0e0", "-0");
  const Flags harmless{{"as-text", {"false"}}, {"val-fraction", {zero}}, {"answer-column", {"a"}}};
  Flags both = earlier;
  both.insert(harmless.begin(), harmless.end());
  CHECK(overlay(harmless, earlier) == both);
}

TEST_CASE("the defaults fill in only what was left out") {
  const Workspace here;
  here.json("train" + small_model + "--lr 0.5 --weight-decay 0 --stop-after 1 --out run");
  const Json config = here.record("run")["config"];
  CHECK((config["steps"] == 500 && config["warmup"] == 50 && config["batch"] == 12));
  CHECK((config["lr"] == 0.5 && config["weight_decay"] == 0));
}

}  // namespace flags_test
