#pragma once

// What the user asked for. Flags come from the command line, from a --config file and, on --resume,
// from the run's own record. All three are text until `read_settings` checks them.

#include <cstddef>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/comm/mesh.hpp"
#include "lockstep/export/export.hpp"
#include "lockstep/models/sampling.hpp"
#include "lockstep/optim/schedule.hpp"
#include "lockstep/records/dataset_options.hpp"
#include "lockstep/train/model_source.hpp"
#include "lockstep/train/optimizers.hpp"
#include "lockstep/train/train_options.hpp"
#include "lockstep/train/windows.hpp"
#include "trainer/system/text.hpp"

namespace lockstep::trainer {

using Path = std::filesystem::path;

/// The values of each flag that was given, by its name without the dashes. A switch is "true".
using Flags = std::map<std::string, std::vector<std::string>>;

/// Which model, and how it differs from its preset or its config.
struct ModelChoice {
  std::string name = "tiny";
  bool from_scratch = false;
  bool is_own_run = false;    ///< On a resume, `name` is the run's own folder.
  bool is_copy = false;       ///< The first process of --hosts has checked it, and sent it.
  bool only_planned = false;  ///< No weights are read, so none are downloaded.
  std::optional<std::size_t> layers{};
  std::optional<std::size_t> heads{};
  std::optional<std::size_t> width{};
  std::optional<double> dropout{};
};

/// For the objectives other than the likelihood of the data.
struct ObjectiveSettings {
  double beta = 0.1;
  std::string reference{};              ///< For `eval`.
  std::string reference_fingerprint{};  ///< If a run's record named it.
  bool began_with_base = false;         ///< On a resume: the run's adapters were new.
  std::string teacher{};
  std::optional<BaseType> teacher_type{};
  std::size_t teacher_positions = never;  ///< No default context is longer.
  bool rewards_exact_match = false;
  std::string reward_command{};
  std::size_t generations = 8;

  bool has_reward() const { return rewards_exact_match || !reward_command.empty(); }
};

/// How the work is divided among the ranks.
struct Layout {
  static constexpr int auto_zero = -1;  ///< Asks for the lowest stage that fits.

  std::size_t world = 1;
  bool remote = false;  ///< Whether each rank is an MPI process, and not a thread.
  int zero = 0;
  std::size_t pipeline = 1;
  std::size_t tensor = 1;
  std::optional<std::size_t> slices{};  ///< The parts of a split layer. By default, `tensor`.
  std::size_t shard_size = 0;           ///< By default, all the data-parallel ranks.
  std::size_t expert_ranks = 1;

  std::size_t slice_count() const { return slices.value_or(tensor); }
  std::size_t data_parallel_ranks() const { return world / (pipeline * tensor); }
  MeshShape mesh() const;
};

struct MachineSettings {
  std::string backend{};
  std::vector<std::string> hosts{};  ///< One for each process, whether or not it is lost.
  std::size_t host_replicas = 1;     ///< The data-parallel ranks that all of those make.
  std::size_t threads = 0;           ///< 0 shares the cores among the ranks.
  double timeout = CommOptions{}.timeout;
  std::optional<std::size_t> memory{};  ///< The budget of one process.
};

struct OutputSettings {
  Path path{};  ///< Once `train` has started, it is empty only under --no-save.
  bool resume = false;
  bool overwrite = false;
  bool no_save = false;
  Path trace{};
  bool json = false;
};

/// For `plan`.
struct PaperSettings {
  std::optional<std::size_t> parameters{};
  std::size_t activations = 0;
  std::optional<std::size_t> bandwidth{};
  std::optional<double> compute_seconds{};
};

/// Flags are read straight into the library's options. The defaults that depend on the model or the
/// data are filled in when a `Job` is made; see job/defaults.hpp.
struct Settings {
  std::vector<Path> data{};
  DatasetOptions reading{};
  WindowOptions batching{.context = 0, .batch = 0, .micro_batch = 0};

  ModelChoice model{};
  ModelOptions build{};
  AdapterOptions adapters{.rank = 0};
  bool has_adapter_tokens = false;  ///< Whether `adapters.tokens` have been chosen.

  ObjectiveSettings objective{};
  OptimizerOptions optimizer{};
  Schedule schedule{};
  std::string decay = "cosine";  ///< Of the learning rate.
  TrainOptions loop{};
  std::optional<double> epochs{};  ///< In the place of `loop.steps`.

  Layout layout{};
  ShardOptions sharding{};
  std::size_t sync_every = 1;
  MachineSettings machine{};
  OutputSettings out{};

  std::string prompt{};
  SamplingOptions sampling{};
  bool generate = false;  ///< For `eval`.
  ExportOptions exporting{};
  PaperSettings paper{};

  Path config{};
  Flags given{};  ///< The text that all of the above was read from.

  bool gave(const std::string& flag) const { return given.contains(flag); }
  bool adapts() const { return adapters.rank > 0; }
  bool mixed() const { return sharding.precision != Precision::full; }

  /// The islands of --islands or --no-sync, or 0.
  std::size_t islands() const {
    return sharding.no_sync ? layout.data_parallel_ranks() : sharding.islands.value;
  }

  /// The data-parallel ranks that run an island together, or without islands all of them.
  std::size_t team_size() const {
    return detail::team_size(layout.data_parallel_ranks(), layout.mesh(), islands());
  }

  /// --expert-ranks, or 1 in a layout that cannot have those, such as one that a plan tries.
  int expert_ranks() const {
    const std::size_t ranks = layout.data_parallel_ranks();
    const bool suits =
        ranks % layout.expert_ranks == 0 && islands() == 0 && layout.shard_size % ranks == 0;
    return suits ? static_cast<int>(layout.expert_ranks) : 1;
  }

  /// The word of --precision, which sets both the type of the arithmetic and that of the shards.
  std::string_view precision() const;

  void set_precision(std::string_view word);
};

}  // namespace lockstep::trainer
