#include "trainer/job/objective.hpp"

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "lockstep/chat/chat_template.hpp"
#include "trainer/job/classifier_job.hpp"
#include "trainer/job/model_source.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {
namespace {

/// A config file may serve other commands too, so with one this only warns. Its flags also reach a
/// resumed run and the other hosts, which no longer know where they came from.
void refuse_unused(const Settings& settings, const char* flag, const char* why) {
  const bool typed = settings.config.empty() && !settings.out.resume && !settings.model.is_copy;
  if (settings.gave(flag) && typed) {
    refuse_call("--", flag, " ", why);
  }
  if (settings.gave(flag)) {
    note("Warning: --", flag, " has no effect. It ", why);
  }
}

void check_reward_flags(const Settings& settings) {
  const ObjectiveSettings& objective = settings.objective;
  if (!objective.has_reward()) {
    for (const char* flag : {"generations", "tokens"}) {
      refuse_unused(settings, flag, "is for GRPO, which needs --reward exact or --reward-command");
    }
    return;
  }
  if (objective.rewards_exact_match && !objective.reward_command.empty()) {
    refuse_call("--reward and --reward-command both say how to score an answer. Give one of them");
  }
  if (!objective.teacher.empty()) {
    refuse_call("--teacher and a reward are two objectives. Give one of them");
  }
  if (settings.data.empty() || !settings.gave("model")) {
    refuse_call(settings.data.empty() ? "--data" : "--model",
                " is missing. GRPO needs prompts, and a model that can answer some of them");
  }
  if (settings.gave("tokens") && settings.sampling.tokens == 0) {
    refuse_call("--tokens is 0, but GRPO needs answers of at least 1");
  }
  if (settings.reading.train_on_all) {
    refuse_call("GRPO learns only from its own answers. Leave out --train-on all");
  }
  const bool drops = settings.model.dropout > 0.0 || settings.adapters.dropout > 0;
  if (drops || settings.sync_every > 1) {
    refuse_call(drops ? "dropout" : "--sync-every",
                " would make GRPO train another model than the one that answered. Leave it out");
  }
}

void open_teacher(Job& job) {
  Settings& settings = job.settings;
  if (settings.layout.pipeline > 1 || settings.layout.slice_count() > 1) {
    refuse_call("--teacher needs both models' heads on one rank, so it cannot go with --pipeline, ",
                "--tensor or --slices. --zero 3 shards both");
  }
  const ModelSource& teacher =
      job.teacher.emplace(other_model(settings, "teacher", settings.objective.teacher));
  require_language_model(teacher, "--teacher");
  if (!share_tokenizer(job.model, teacher)) {
    refuse_call(
        "--teacher ", teacher.name, " has another tokenizer than ", job.model.name,
        ", so their distributions cannot be compared. To learn from it, have it answer ",
        "your prompts with lockstep predict, and train on that file with --prompt-column and ",
        "--answer-column prediction");
  }
  std::optional<BaseType>& type = settings.objective.teacher_type;
  if (settings.precision() != "fp32" && type.value_or(BaseType::f32) != BaseType::f32) {
    refuse_call("--teacher-type ", name_of(*type), " needs --precision fp32, but that is ",
                settings.precision());
  }
  if (!type && settings.precision() == "fp32") {
    type = teacher.trained_base_type != BaseType::f32 ? teacher.trained_base_type
                                                      : teacher.exact_base_type();
  }
  if (settings.batching.context > teacher.positions()) {
    refuse_call("--context is ", settings.batching.context, ", but the teacher has only ",
                teacher.positions(), " positions");
  }
  settings.objective.teacher_positions = teacher.positions();
}

}  // namespace

void settle_objective(Job& job) {
  const Settings& settings = job.settings;
  const bool has_teacher = !settings.objective.teacher.empty();
  if (job.classifies() && (has_teacher || settings.objective.has_reward())) {
    refuse_call(has_teacher ? "--teacher" : "a reward",
                " is for a model that writes text, but this run trains a classifier");
  }
  check_reward_flags(settings);
  if (has_teacher) {
    open_teacher(job);
  } else if (settings.gave("teacher-type")) {
    refuse_call("--teacher-type needs --teacher");
  }
}

void suit_to_objective(Job& job) {
  Settings& settings = job.settings;
  const Objective objective = job.objective();
  if (objective == Objective::preferences && job.teacher) {
    refuse_call("these records have chosen and rejected answers, which are for DPO, but --teacher ",
                "is another objective. Name one answer with --prompt-column and --answer-column, "
                "or leave it out");
  }
  if (job.teacher && job.conversations() && job.data.prompt_end.empty() &&
      ChatTemplate::find(job.teacher->folder)) {
    note("Warning: the teacher has a chat template, but reads the records without one, as the ",
         "model does. For both to use it, give it with --chat-template");
  }
  for (const char* flag : {"beta", "reference"}) {
    if (objective != Objective::preferences) {
      refuse_unused(settings, flag,
                    objective == Objective::reward
                        ? "is for DPO, and GRPO here has no KL term"
                        : "is for DPO, but the records have no chosen and rejected answers");
    }
  }
  // Both compare two passes over the same text, which dropout would set apart.
  if ((objective == Objective::preferences || objective == Objective::reward) &&
      !settings.model.dropout) {
    settings.model.dropout = 0;
    set_dropout(job.model.config, 0);
  }
}

bool share_tokenizer(const ModelSource& left, const ModelSource& right) {
  if (!left.tokenizer || !right.tokenizer) {
    return !left.tokenizer && !right.tokenizer && left.vocabulary() == right.vocabulary();
  }
  const std::size_t size = left.tokenizer->vocabulary();
  bool same = size == right.tokenizer->vocabulary();
  for (std::array<std::int32_t, 1> id{}; same && std::cmp_less(id[0], size); ++id[0]) {
    same = left.decode(id) == right.decode(id);
  }
  return same;
}

}  // namespace lockstep::trainer
