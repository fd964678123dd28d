#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/dist/options.hpp"
#include "lockstep/kernels/args/packed.hpp"
#include "lockstep/train/optimizer_kind.hpp"
#include "trainer/report/text.hpp"
#include "trainer/system/text.hpp"

namespace lockstep::trainer {

/// Of the weights. The 16-bit ones compute in float32, and keep master weights in it.
enum class JobPrecision : std::uint8_t { fp32, fp64, bf16, fp16 };

constexpr std::string_view name_of(JobPrecision precision) {
  return std::array{"fp32", "fp64", "bf16", "fp16"}.at(static_cast<std::size_t>(precision));
}

enum class ScheduleKind : std::uint8_t { cosine, constant };

constexpr std::string_view name_of(ScheduleKind kind) {
  return kind == ScheduleKind::cosine ? "cosine" : "constant";
}

/// How to train or evaluate a language model. A size of 0 or an empty optional asks for the
/// default, which may depend on the model and the data, but never on the ranks.
struct JobOptions {
  static constexpr int auto_zero = -1;

  std::vector<std::filesystem::path> data{};
  std::filesystem::path val{};           ///< Held-out data.
  std::optional<double> val_fraction{};  ///< Or the share of `data` to hold out, which may be 0.
  std::size_t eval_every = 0;
  std::optional<std::size_t> eval_batches{};  ///< The most that a validation reads. 0 is all.
  std::size_t context = 0;                    ///< Tokens a sequence; of a conversation, the most.
  std::size_t batch = 0;  ///< Sequences or conversations a step, over all ranks.
  std::size_t micro_batch = 0;
  bool shuffle = true;
  std::string chat_template{};  ///< A file, or "chatml", in place of the model's own template.
  std::string system{};         ///< The system message of conversations that have none.

  std::uint64_t seed = 0;
  std::optional<double> dropout{};
  std::vector<std::string> freeze{};  ///< Patterns for `freeze_matching`.
  JobPrecision precision = JobPrecision::fp32;
  bool half_grads = false;
  std::optional<std::size_t> lora{};  ///< The rank of adapters, which alone are then trained.
  std::optional<double> lora_alpha{};
  std::optional<double> lora_dropout{};  ///< By default `dropout`, or else the adapter's own.
  std::vector<std::string> lora_targets{};
  /// Tokens whose embeddings are trained beside the adapters. By default, those that the
  /// conversations need and the base has not learned.
  std::optional<std::vector<std::int32_t>> lora_tokens{};
  std::optional<BaseType> base_type{};  ///< By default the narrowest that loses nothing.

  std::size_t steps = 0;
  std::optional<double> epochs{};  ///< In the place of `steps`.
  OptimizerKind optimizer = OptimizerKind::adamw;
  std::optional<double> lr{};
  std::optional<double> min_lr{};
  std::optional<std::size_t> warmup{};
  ScheduleKind schedule = ScheduleKind::cosine;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double momentum = 0;
  std::optional<double> weight_decay{};
  double clip = 1;  ///< The largest gradient norm. 0 is no limit.

  std::size_t world = 1;
  bool remote = false;  ///< Whether each rank is an MPI process, and not a thread.
  int zero = 0;         ///< The stage. With `auto_zero`, `fit_into` takes the lowest that fits.
  std::size_t pipeline = 1;
  std::size_t tensor = 1;
  std::optional<std::size_t> slices{};  ///< The parts of a split layer. By default, `tensor`.
  std::size_t shard_size = 0;           ///< By default, all the data-parallel ranks.
  bool recompute = false;
  std::filesystem::path offload{};
  std::optional<std::size_t> memory{};  ///< The budget of one process.
  std::size_t bucket = ShardOptions{}.bucket_bytes;
  bool overlap = true;  ///< Where it pays; see `Overlap::automatic`.
  bool no_sync = false;

  std::filesystem::path out{};  ///< The run's folder. With none, nothing is saved.
  bool resume = false;          ///< Continues the run in `out`, or starts it.
  bool overwrite = false;       ///< Replaces it.
  std::size_t save_every = 0;   ///< By default, every ten minutes.
  std::size_t keep_checkpoints = 2;
  std::optional<std::size_t> stop_after{};
  std::filesystem::path trace{};  ///< A file for Perfetto.

  bool mixed() const { return precision == JobPrecision::bf16 || precision == JobPrecision::fp16; }
  std::size_t slice_count() const { return slices.value_or(tensor); }
  std::size_t data_parallel_ranks() const { return world / (pipeline * tensor); }
};

/// The share of the data that is held out, unless the options say otherwise.
inline constexpr double usual_val_fraction = 0.1;

}  // namespace lockstep::trainer
