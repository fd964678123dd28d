#include "trainer/cli/commands.hpp"

#include <algorithm>

namespace lockstep::trainer {

const std::vector<Command>& all_commands() {
  static const std::vector<Command> commands{
      {"train",
       "Train a model from scratch, or fine-tune one",
       train_command,
       {"Data", "Records", "system", "Model", "Adapters", "Objectives", "tokens", "Optimizer",
        "Ranks and memory", "Output"}},
      {"eval",
       "Measure a model's loss, and its perplexity, exact match or accuracy",
       eval_command,
       {"data",    "Records",   "system", "context",   "batch",   "micro-batch",
        "model",   "precision", "matmul", "base-type", "world",   "zero",
        "backend", "offload",   "memory", "timeout",   "threads", "Scoring",
        "beta",    "tokens",    "config", "json"}},
      {"predict",
       "Answer or label each record of a file, or each line of text",
       predict_command,
       {"data",      "prompt-column", "answer-column", "text-column", "messages-column",
        "skip-long", "chat-template", "date",          "encoding",    "as-text",
        "system",    "tokens",        "temperature",   "top-k",       "top-p",
        "batch",     "model",         "precision",     "matmul",      "base-type",
        "seed",      "world",         "zero",          "backend",     "memory",
        "timeout",   "threads",       "out",           "overwrite",   "config",
        "json"}},
      {"sample",
       "Continue a prompt",
       sample_command,
       {"Sampling", "model", "precision", "matmul", "base-type", "seed", "threads", "config",
        "json"}},
      {"chat",
       "Talk to a model",
       chat_command,
       {"Sampling", "Chat", "chat-template", "date", "model", "precision", "matmul", "base-type",
        "seed", "threads", "config", "json"}},
      {"tokenize",
       "Turn text into a token file",
       tokenize_command,
       {"data", "Records", "system", "model", "out", "overwrite", "threads", "config", "json"}},
      {"export",
       "Write a model in another type, or as GGUF for llama.cpp",
       export_command,
       {"Export", "model", "base-type", "out", "overwrite", "threads", "config", "json"}},
      {"plan",
       "Predict memory and traffic before a run",
       plan_command,
       {"Data", "Records", "system", "Model", "Adapters", "Objectives", "tokens", "Optimizer",
        "Ranks and memory", "The ZeRO paper's model", "Output"}},
  };
  return commands;
}

const Command* find_command(std::string_view name) {
  const std::vector<Command>& commands = all_commands();
  const auto found = std::find_if(commands.begin(), commands.end(),
                                  [&](const Command& command) { return command.name == name; });
  return found == commands.end() ? nullptr : &*found;
}

}  // namespace lockstep::trainer
