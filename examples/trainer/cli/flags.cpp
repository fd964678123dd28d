#include "trainer/cli/flags.hpp"

#include <limits>

#include "lockstep/data/utf8.hpp"
#include "trainer/cli/flag_values.hpp"

namespace lockstep::trainer {
namespace {

using namespace values;

constexpr std::string_view training = "train plan";
constexpr std::string_view measuring = "train plan eval";
constexpr std::string_view every_command = "train plan eval sample tokenize";

constexpr std::uint64_t most_steps = 1'000'000'000'000;
constexpr std::uint64_t most_size = std::uint64_t{1} << 20U;

std::vector<Flag> data_flags() {
  return {
      {"data", "train plan eval tokenize", names(&Settings::data, "PATH"),
       "Text files, JSON Lines, token files or folders (train: the library's sources)"},
      {"val", training, name(&Settings::val, "PATH"), "Held-out data"},
      {"val-fraction", training, real(&Settings::val_fraction, fraction),
       "Or hold out the end of the data; 0 turns validation off (0.1)"},
      {"context", measuring, count(&Settings::context, 1, 16 * most_size), "Tokens a sequence"},
      {"batch", measuring, count(&Settings::batch, 1, most_size),
       "Sequences a step, over all ranks"},
      {"micro-batch", measuring, count(&Settings::micro_batch, 1, most_size),
       "Sequences a forward pass (a quarter of the batch)"},
      {"no-shuffle", training, on_or_off(&Settings::no_shuffle), "Read the sequences in order"},
  };
}

std::vector<Flag> model_flags() {
  return {
      {"model", every_command, name(&Settings::model, "NAME|FOLDER"),
       "A Hugging Face folder; to train, also tiny, small, gpt2, gpt2-medium, gpt2-large (tiny)"},
      {"layers", training, count(&Settings::layers, 1, 4096), "Override the preset's layers"},
      {"heads", training, count(&Settings::heads, 1, most_size), "Override the preset's heads"},
      {"width", training, count(&Settings::width, 1, most_size), "Override the preset's width"},
      {"dropout", training, real(&Settings::dropout, fraction), "(0, or the folder's own)"},
      {"freeze", training, names(&Settings::freeze, "GLOB"),
       "Parameters not to train, such as 'h.0.*'"},
      {"precision", "train plan eval sample",
       one_of(&Settings::precision, {"fp32", "fp64", "bf16", "fp16"}), "Of the weights (fp32)"},
      {"half-grads", training, on_or_off(&Settings::half_grads), "Hold gradients in 16 bits too"},
      {"seed", "train plan sample",
       count(&Settings::seed, 0, std::numeric_limits<std::uint64_t>::max()),
       "For first weights, shuffling, dropout and sampling (0)"},
  };
}

std::vector<Flag> optimizer_flags() {
  return {
      {"steps", training, count(&Settings::steps, 1, most_steps), "The length of the run (500)"},
      {"optimizer", training, one_of(&Settings::optimizer, {"adamw", "sgd", "adamw8", "adafactor"}),
       "(adamw)"},
      {"lr", training, real(&Settings::lr, not_negative), "The highest learning rate"},
      {"min-lr", training, real(&Settings::min_lr, not_negative),
       "Where the cosine ends (lr / 10)"},
      {"warmup", training, count(&Settings::warmup, 0, most_steps),
       "Steps of linear rise (for cosine, a tenth of the run, at most 100)"},
      {"schedule", training, one_of(&Settings::schedule, {"cosine", "constant"}), "(cosine)"},
      {"beta1", training, real(&Settings::beta1, fraction), "For adamw and adamw8 (0.9)"},
      {"beta2", training, real(&Settings::beta2, fraction), "For adamw and adamw8 (0.999)"},
      {"momentum", training, real(&Settings::momentum, fraction), "For sgd (0)"},
      {"weight-decay", training, real(&Settings::weight_decay, not_negative),
       "For tensors of two or more dimensions (0.01 for adamw and adamw8, else 0)"},
      {"clip", training, real(&Settings::clip, not_negative),
       "The largest gradient norm; 0 is off (1)"},
  };
}

std::vector<Flag> rank_flags() {
  return {
      {"world", measuring, count(&Settings::world, 1, 1024),
       "Ranks; under MPI, mpirun decides (1)"},
      {"zero", measuring, one_of(&Settings::zero, {"0", "1", "2", "3", "auto"}),
       "The ZeRO stage; 0 is DDP, and auto the lowest that fits (0)"},
      {"backend", measuring, one_of(&Settings::backend, {"threads", "mpi"}),
       "(threads, or mpi under mpirun)"},
      {"recompute", training, on_or_off(&Settings::recompute),
       "Compute activations again in backward"},
      {"offload", measuring, name(&Settings::offload, "DIR"), "Keep training state on disk there"},
      {"memory", measuring, size(&Settings::memory, 1),
       "The budget of one process (what is available)"},
      {"bucket", training, size(&Settings::bucket, 1), "Gradients to reduce at a time (512KiB)"},
      {"no-overlap", training, on_or_off(&Settings::no_overlap),
       "Do not communicate while computing"},
      {"no-sync", training, on_or_off(&Settings::no_sync),
       "Reduce once a step; the bits then depend on --world"},
      {"timeout", measuring, real(&Settings::timeout, positive, "SECONDS"),
       "How long a rank waits for the others (600)"},
  };
}

std::vector<Flag> output_flags() {
  return {
      {"out", "train plan tokenize", name(&Settings::out, "PATH"),
       "The folder for the run, or the file for the tokens"},
      {"overwrite", "train plan tokenize", on_or_off(&Settings::overwrite),
       "Replace what --out holds"},
      {"save-every", training, count(&Settings::save_every, 1, most_steps),
       "Steps between checkpoints (one every ten minutes)"},
      {"stop-after", training, count(&Settings::stop_after, 1, most_steps),
       "Save and stop once this step is done"},
      {"resume", training, on_or_off(&Settings::resume), "Continue the run in --out, or start it"},
      {"trace", training, name(&Settings::trace, "FILE"), "Write a timeline for Perfetto"},
      {"config", every_command, name(&Settings::config, "FILE"), "Read flags from a TOML file"},
      {"json", every_command, on_or_off(&Settings::json), "Print one JSON object"},
  };
}

std::vector<Flag> sampling_flags() {
  return {
      {"prompt", "sample", any_text(&Settings::prompt), "The text to continue"},
      {"tokens", "sample", count(&Settings::tokens, 0, 1'000'000'000),
       "The most to generate (200)"},
      {"temperature", "sample", real(&Settings::temperature, not_negative), "0 is greedy (1)"},
      {"top-k", "sample", count(&Settings::top_k, 0, 1'000'000'000),
       "Draw from this many of the likeliest; 0 is all (0)"},
  };
}

std::vector<Flag> paper_flags() {
  return {
      {"parameters", "plan", count(&Settings::parameters, 1, 1000 * most_steps),
       "Plan for this many parameters, not for a --model"},
      {"activations", "plan", size(&Settings::activations, 0),
       "Further memory that a rank needs (0)"},
      {"bandwidth", "plan", size(&Settings::bandwidth, 1, "/s"),
       "What a rank can send in a second"},
      {"compute-seconds", "plan", real(&Settings::compute_seconds, positive, "SECONDS"),
       "The time of a step's arithmetic"},
  };
}

}  // namespace

const std::vector<FlagGroup>& flag_groups() {
  static const std::vector<FlagGroup> groups{
      {"Data", data_flags()},           {"Model", model_flags()},
      {"Optimizer", optimizer_flags()}, {"Ranks and memory", rank_flags()},
      {"Sampling", sampling_flags()},   {"The ZeRO paper's model", paper_flags()},
      {"Output", output_flags()},
  };
  return groups;
}

const Flag* find_flag(std::string_view name) {
  for (const FlagGroup& group : flag_groups()) {
    for (const Flag& flag : group.flags) {
      if (flag.name == name) {
        return &flag;
      }
    }
  }
  return nullptr;
}

Settings read_settings(const Flags& flags) {
  Settings settings;
  for (const auto& [flag_name, texts] : flags) {
    const Flag* flag = find_flag(flag_name);
    if (flag == nullptr) {
      refuse_call("there is no flag --", flag_name);
    }
    for (const std::string& text : texts) {
      if (!flag->value.store(settings, text)) {
        refuse_call("--", flag_name, " is ", text.empty() ? "empty" : detail::excerpt(text),
                    ", but must be ", flag->value.expected);
      }
    }
  }
  settings.stage = settings.zero == "auto" ? 0 : std::stoi(settings.zero);
  settings.given = flags;
  return settings;
}

}  // namespace lockstep::trainer
