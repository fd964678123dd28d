#include "trainer/cli/flags.hpp"

#include <algorithm>
#include <chrono>
#include <map>
#include <set>
#include <utility>

#include "trainer/cli/commands.hpp"
#include "trainer/cli/numbers.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {
namespace {

/// The fewest letters to insert, delete, replace or swap with a neighbour.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector cost(from.size() + 1, std::vector<std::size_t>(to.size() + 1));
  for (std::size_t i = 0; i <= from.size(); ++i) {
    for (std::size_t j = 0; j <= to.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1,
                             cost[i - 1][j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost.back().back();
}

/// What transformers and other trainers call some of the flags.
const std::map<std::string_view, std::string_view> other_names{
    {"learning-rate", "lr"},
    {"num-train-epochs", "epochs"},
    {"max-steps", "steps"},
    {"iters", "steps"},
    {"max-length", "context"},
    {"max-seq-length", "context"},
    {"block-size", "context"},
    {"max-grad-norm", "clip"},
    {"eval-steps", "eval-every"},
    {"save-steps", "save-every"},
    {"save-total-limit", "keep-checkpoints"},
    {"max-new-tokens", "tokens"},
    {"max-tokens", "tokens"},
    {"max-completion-length", "tokens"},
    {"num-generations", "generations"},
    {"ref-model", "reference"},
    {"stage", "zero"},
    {"adapter", "model"},
    {"adapter-path", "model"},
    {"lora-r", "lora"},
    {"lora-rank", "lora"},
    {"target-modules", "lora-targets"},
    {"gradient-checkpointing", "recompute"}};

/// Each row lists the ways to say one thing. The flags of one way exclude those of the others.
const std::vector<std::vector<std::set<std::string>>> alternatives{
    {{"steps"}, {"epochs"}},
    {{"val"}, {"val-fraction"}},
    {{"resume"}, {"overwrite"}},
    {{"out"}, {"no-save"}},
    {{"hosts"}, {"world"}},
    {{"reward"}, {"reward-command"}},
    {{"answer-column"}, {"chosen-column", "rejected-column"}},
    {{"prompt-column", "answer-column", "chosen-column", "rejected-column"},
     {"text-column", "label-column"},
     {"messages-column"},
     {"as-text"}}};

/// A switch that is off excludes nothing. Nor does --val-fraction 0, since the files of --val are
/// still not to be trained on.
bool is_off(const std::string& name, const std::string& text) {
  if (name == "val-fraction") {
    return parse_real(text) == 0.0;
  }
  const bool is_switch = find_flag(name)->value.placeholder.empty();
  return is_switch && (text == "false" || text == "0");
}

std::vector<Flag> flags_into(Settings& into) {
  std::vector<Flag> flags;
  const auto add = [&](const char* title, std::vector<Flag> group) {
    for (Flag& flag : group) {
      flags.emplace_back(std::move(flag)).group = title;
    }
  };
  add("Data", data_flags(into));
  add("Records", record_flags(into));
  add("Model", model_flags(into));
  add("Adapters", adapter_flags(into));
  add("Objectives", objective_flags(into));
  add("Optimizer", optimizer_flags(into));
  add("Ranks and memory", rank_flags(into));
  add("Sampling", sampling_flags(into));
  add("Scoring", scoring_flags(into));
  add("Export", export_flags(into));
  add("Chat", chat_flags(into));
  add("The ZeRO paper's model", paper_flags(into));
  add("Output", output_flags(into));
  return flags;
}

void apply_hosts(Settings& settings) {
  MachineSettings& machine = settings.machine;
  if (machine.backend == "threads") {
    refuse_call("--hosts starts MPI processes, so it cannot go with --backend threads");
  }
  machine.backend = "mpi";
  machine.host_replicas =
      machine.hosts.size() / (settings.layout.pipeline * settings.layout.tensor);
  settings.layout.world = machine.hosts.size();
  settings.loop.longest_save_interval =
      std::exchange(settings.loop.save_interval, std::chrono::minutes(1));
}

}  // namespace

bool Flag::belongs_to(std::string_view command) const {
  const Command* found = find_command(command);
  if (found == nullptr) {
    return false;
  }
  const auto takes = [&](const std::string& wanted) {
    return std::find(found->flags.begin(), found->flags.end(), wanted) != found->flags.end();
  };
  return takes(name) || takes(group);
}

const std::vector<Flag>& all_flags() {
  static Settings unused;
  static const std::vector<Flag> all = flags_into(unused);
  return all;
}

const Flag* find_flag(std::string_view name) {
  const std::vector<Flag>& flags = all_flags();
  const auto found =
      std::find_if(flags.begin(), flags.end(), [&](const Flag& flag) { return flag.name == name; });
  return found == flags.end() ? nullptr : &*found;
}

const Flag* nearest_flag(std::string_view wrong, std::string_view command) {
  std::string name(wrong.substr(0, 64));
  std::replace(name.begin(), name.end(), '_', '-');
  if (const auto other = other_names.find(name); other != other_names.end()) {
    name = other->second;
  }
  const Flag* nearest = nullptr;
  std::size_t least = name.size() / 3 + 2;
  for (const Flag& flag : all_flags()) {
    std::size_t distance = edit_distance(name, flag.name);
    if (name.size() >= 3 && (name.starts_with(flag.name) || flag.name.starts_with(name))) {
      distance = std::min<std::size_t>(distance, 2);  // As --batch-size or --temp.
    }
    if (distance < least && flag.belongs_to(command)) {
      nearest = &flag;
      least = distance;
    }
  }
  return nearest;
}

Settings read_settings(const Flags& flags) {
  Settings settings;
  const std::vector<Flag> table = flags_into(settings);
  for (const auto& [flag_name, texts] : flags) {
    const auto flag = std::ranges::find(table, flag_name, &Flag::name);
    if (flag == table.end()) {
      refuse_call("there is no flag --", flag_name);
    }
    for (const std::string& text : texts) {
      if (!flag->value.store(text)) {
        refuse_call("--", flag_name, " is ", text.empty() ? "empty" : first_words(text),
                    ", but must be ", flag->value.expected);
      }
    }
  }
  if (!settings.machine.hosts.empty()) {
    apply_hosts(settings);
  }
  settings.layout.remote = settings.machine.backend == "mpi";
  settings.batching.seed = settings.sampling.seed = settings.build.seed;
  settings.given = flags;
  return settings;
}

Flags overlay(Flags over, Flags under) {
  for (const auto& [name, texts] : over) {
    for (const auto& ways : alternatives) {
      const auto own = std::ranges::find_if(
          ways, [&flag = name](const auto& way) { return way.contains(flag); });
      if (own == ways.end() || is_off(name, texts.back())) {
        continue;
      }
      for (const auto& way : ways) {
        std::erase_if(under,
                      [&](const auto& flag) { return way != *own && way.contains(flag.first); });
      }
    }
  }
  over.merge(under);
  return over;
}

}  // namespace lockstep::trainer
