#pragma once

// What the user asked for. Flags come from the command line, from a --config file and, on --resume,
// from the run's own record. All three are text until `read_settings` checks them.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "trainer/system/text.hpp"

namespace lockstep::trainer {

using Path = std::filesystem::path;

/// The values of each flag that was given, by its name without the dashes. A switch is "true".
using Flags = std::map<std::string, std::vector<std::string>>;

/// Defaults that depend on the model or on other flags are filled in by `make_job`.
struct Settings {
  std::vector<Path> data;
  Path val;
  double val_fraction = 0.1;
  std::string encoding;
  std::string text_column;
  std::string prompt_column;
  std::string answer_column;
  bool as_text = false;
  std::string train_on = "answers";
  std::string date;
  bool conversations = false;  ///< What the data turned out to be.
  std::size_t eval_every = 0;
  std::size_t eval_batches = 0;  ///< 0 is all.
  /// Whether the first validation has a line of the log to itself. Otherwise every line is a
  /// step's.
  bool logs_step_zero = false;

  std::string model = "tiny";
  bool from_scratch = false;
  bool continues_own_model = false;  ///< On a resume, `model` is the run's own folder.
  std::optional<std::size_t> layers;
  std::optional<std::size_t> heads;
  std::optional<std::size_t> width;
  std::optional<double> dropout;
  std::vector<std::string> freeze;
  std::string base_type = "f32";
  std::optional<std::size_t> lora;  ///< `make_job` also sets it for a model that has adapters.
  std::optional<double> lora_alpha;
  std::optional<double> lora_dropout;
  std::vector<std::string> lora_targets;

  std::size_t context = 0;
  std::size_t batch = 0;
  std::size_t micro_batch = 0;
  std::size_t steps = 500;
  std::optional<double> epochs;
  std::uint64_t seed = 0;
  bool no_shuffle = false;

  std::string optimizer = "adamw";
  double lr = 0;
  double min_lr = 0;
  std::size_t warmup = 0;
  std::string schedule = "cosine";
  double beta1 = 0.9;
  double beta2 = 0.999;
  double momentum = 0;
  double weight_decay = 0;
  double clip = 1;
  std::string precision = "fp32";
  bool half_grads = false;

  std::size_t world = 1;
  std::size_t pipeline = 1;
  std::size_t tensor = 1;
  std::optional<std::size_t> slices;
  std::size_t shard_size = 0;  ///< 0 is all the data-parallel ranks.
  std::size_t threads = 0;     ///< 0 shares the cores among the ranks.
  std::string zero = "0";
  int stage = 0;  ///< What `zero` comes to.
  std::string backend;
  bool recompute = false;
  Path offload;
  std::optional<std::size_t> memory;
  std::optional<std::size_t> bucket;
  bool no_overlap = false;
  bool no_sync = false;
  double timeout = 600;

  Path out;
  bool overwrite = false;
  std::optional<std::size_t> save_every;
  std::size_t keep_checkpoints = 2;
  std::optional<std::size_t> stop_after;
  bool resume = false;
  Path trace;
  Path config;
  bool json = false;

  std::string prompt;
  std::size_t tokens = 200;
  double temperature = 1;
  std::size_t top_k = 0;
  double top_p = 1;
  std::string system;

  std::string format;
  std::string type;

  std::optional<std::size_t> parameters;
  std::size_t activations = 0;
  std::optional<std::size_t> bandwidth;
  std::optional<double> compute_seconds;

  Flags given;  ///< The text that all of the above was read from.

  bool gave(const std::string& flag) const { return given.contains(flag); }
  std::size_t last_step() const { return std::min(steps, stop_after.value_or(steps)); }
  bool mixed() const { return precision == "bf16" || precision == "fp16"; }
};

/// Throws a `UsageError` that names the first flag whose value is wrong.
Settings read_settings(const Flags& flags);

}  // namespace lockstep::trainer
