#pragma once

// What the user asked for. Flags come from the command line, from a --config file and, on --resume,
// from the run's own record. All three are text until `read_settings` checks them.

#include <cstddef>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "trainer/job/job_options.hpp"
#include "trainer/system/text.hpp"

namespace lockstep::trainer {

using Path = std::filesystem::path;

/// The values of each flag that was given, by its name without the dashes. A switch is "true".
using Flags = std::map<std::string, std::vector<std::string>>;

/// The flags that describe a job are read straight into the library's options.
struct Settings : JobOptions {
  std::string encoding;
  std::string text_column;
  std::vector<std::string> prompt_column;
  std::string answer_column;
  std::string messages_column;
  bool columns_from_run = false;  ///< Then a file that lacks them is read as if none were named.
  bool as_text = false;
  bool skip_long = false;
  std::string train_on = "answers";
  std::string date;

  std::string model = "tiny";
  bool from_scratch = false;
  bool continues_own_model = false;  ///< On a resume, `model` is the run's own folder.
  std::optional<std::size_t> layers;
  std::optional<std::size_t> heads;
  std::optional<std::size_t> width;

  std::size_t threads = 0;  ///< 0 shares the cores among the ranks.
  std::string backend;
  double timeout = 600;
  Path config;
  bool no_save = false;
  bool json = false;

  std::string prompt;
  std::size_t tokens = 200;
  double temperature = 1;
  std::size_t top_k = 0;
  double top_p = 1;

  std::string format;
  std::string type;

  std::optional<std::size_t> parameters;
  std::size_t activations = 0;
  std::optional<std::size_t> bandwidth;
  std::optional<double> compute_seconds;

  Flags given;  ///< The text that all of the above was read from.

  bool gave(const std::string& flag) const { return given.contains(flag); }
};

/// Throws an `OptionError` that names the first flag whose value is wrong.
Settings read_settings(const Flags& flags);

}  // namespace lockstep::trainer
