#include "trainer/report/scores.hpp"

#include "lockstep/data/portable_path.hpp"
#include "trainer/report/numbers.hpp"

namespace lockstep::trainer {

std::string Score::text(double value) const {
  return is_share ? fixed_text(100 * value, 1) + '%' : fixed_text(value, 4);
}

std::vector<Score> scores_of(Objective objective) {
  switch (objective) {
    case Objective::preferences:
      return {{"accuracy", "preference accuracy", true},
              {"chosen_likelier", "pairs whose chosen answer is the likelier", true}};
    case Objective::teacher:
      return {{"agreement", "agreement with the teacher", true},
              {"cross_entropy", "cross-entropy"}};
    case Objective::reward:
      return {{"reward", "reward"}};
    default:
      return {};
  }
}

std::string objective_text(const Job& job) {
  const ObjectiveSettings& objective = job.settings.objective;
  switch (job.objective()) {
    case Objective::preferences:
      return concat(
          "DPO with beta ", objective.beta, ", against ",
          job.reference_is_base() ? "the model without its adapters" : "the starting model");
    case Objective::teacher: {
      const ModelSource& teacher = job.teacher.value();
      return concat("Distillation from ",
                    teacher.hub_name.empty() ? last_name(teacher.name) : teacher.hub_name, " in ",
                    name_of(objective.teacher_type.value_or(BaseType::f32)));
    }
    case Objective::reward:
      return concat("GRPO with ", objective.generations, " answers of at most ",
                    job.settings.sampling.tokens, " tokens to each prompt, rewarded by ",
                    objective.rewards_exact_match ? "exact match" : "a command");
    default:
      return "";
  }
}

}  // namespace lockstep::trainer
