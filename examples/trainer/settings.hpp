#pragma once

// What the user asked for. Flags come from the command line, from a --config file and, on --resume,
// from the run's own record. All three are text until `read_settings` checks them.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/core/error.hpp"

namespace lockstep::trainer {

using Path = std::filesystem::path;

/// A wrong call, which ends the program with status 2.
class UsageError : public Error {
 public:
  using Error::Error;
};

template <class... Parts>
[[noreturn]] void refuse_call(const Parts&... parts) {
  throw UsageError(detail::concat(parts...));
}

/// The values of each flag that was given, by its name without the dashes. A switch is "true".
using Flags = std::map<std::string, std::vector<std::string>>;

/// An optional is empty if the flag was left out and its default depends on something else.
struct Settings {
  std::vector<Path> data;
  Path val;
  double val_fraction = 0.1;

  std::string model = "tiny";
  std::optional<std::size_t> layers;
  std::optional<std::size_t> heads;
  std::optional<std::size_t> width;
  std::optional<double> dropout;
  std::vector<std::string> freeze;

  std::optional<std::size_t> context;
  std::optional<std::size_t> batch;
  std::optional<std::size_t> micro_batch;
  std::size_t steps = 500;
  std::uint64_t seed = 0;
  bool no_shuffle = false;

  std::string optimizer = "adamw";
  std::optional<double> lr;
  std::optional<double> min_lr;
  std::optional<std::size_t> warmup;
  std::string schedule = "cosine";
  double beta1 = 0.9;
  double beta2 = 0.999;
  double momentum = 0;
  std::optional<double> weight_decay;
  double clip = 1;
  std::string precision = "fp32";
  bool half_grads = false;

  std::optional<std::size_t> world;
  std::string zero = "0";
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
  std::optional<std::size_t> stop_after;
  bool resume = false;
  Path trace;
  Path config;
  bool json = false;

  std::string prompt;
  std::size_t tokens = 200;
  double temperature = 1;
  std::size_t top_k = 0;

  std::optional<std::size_t> parameters;
  std::size_t activations = 0;
  std::optional<std::size_t> bandwidth;
  std::optional<double> compute_seconds;

  Flags given;  ///< The text that all of the above was read from.
};

/// Throws a `UsageError` that names the first flag whose value is wrong.
Settings read_settings(const Flags& flags);

}  // namespace lockstep::trainer
