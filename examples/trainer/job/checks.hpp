#pragma once

// Refuses options that clash or do not suit the model, and notes those that have no effect.

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>

#include "lockstep/data/run_files.hpp"
#include "lockstep/io/adapters.hpp"
#include "lockstep/nn/tensor_parallel.hpp"
#include "lockstep/train/run_migration.hpp"
#include "trainer/job/defaults.hpp"
#include "trainer/job/parts.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {

inline void check_training_options(const JobOptions& options) {
  if (options.half_grads && !options.mixed()) {
    refuse_call("--half-grads needs --precision bf16 or fp16, but it is ",
                name_of(options.precision));
  }
  if (options.epochs && !(*options.epochs > 0)) {
    refuse_call("--epochs is ", *options.epochs, ", but must be above 0");
  }
  if (options.steps != 0 && options.epochs) {
    refuse_call("--steps and --epochs both say how long to train. Give one of them");
  }
  if (!options.val.empty() && options.val_fraction > 0.0) {
    refuse_call("--val and --val-fraction both say what to hold out. Give one of them");
  }
  if (options.val_fraction == 0.0 && (options.eval_every != 0 || options.eval_batches)) {
    note(
        "--val-fraction 0 turns validation off, so --eval-every and "
        "--eval-batches have no effect");
  }
  const auto unused_unless = [&](bool used, const char* name, double value, double usual) {
    if (!used && value != usual) {
      note("--", name, " has no effect on --optimizer ", name_of(options.optimizer));
    }
  };
  const JobOptions usual;
  unused_unless(is_adam(options), "beta1", options.beta1, usual.beta1);
  unused_unless(is_adam(options), "beta2", options.beta2, usual.beta2);
  unused_unless(options.optimizer == OptimizerKind::sgd, "momentum", options.momentum,
                usual.momentum);
}

/// Refuses options that make no layout of the world.
inline void check_layout(const JobOptions& options) {
  if (std::min({options.world, options.pipeline, options.tensor, options.slice_count()}) == 0) {
    refuse_call("--world, pipeline, tensor and slices must each be at least 1");
  }
  if (options.world % (options.pipeline * options.tensor) != 0) {
    const std::size_t needed = options.pipeline * options.tensor;
    refuse_call(options.pipeline > 1 ? concat("--pipeline ", options.pipeline, ' ') : "",
                options.pipeline > 1 && options.tensor > 1 ? "with " : "",
                options.tensor > 1 ? concat("--tensor ", options.tensor, ' ') : "",
                "needs a multiple of ", needed, " ranks, but --world is ", options.world,
                options.remote ? ". Start it with mpirun -n " : ". Give --world ",
                round_up(options.world, needed));
  }
  if (options.slice_count() % options.tensor != 0) {
    refuse_call("--tensor ", options.tensor, " must divide --slices, which is ",
                options.slice_count(),
                options.resume
                    ? concat(" so far in this run. To change that, add --slices ", options.tensor)
                    : "");
  }
  if (options.shard_size != 0 && options.data_parallel_ranks() % options.shard_size != 0) {
    refuse_call("--shard-size ", options.shard_size,
                " must divide the number of data-parallel ranks, which is ",
                options.data_parallel_ranks());
  }
  if (options.shard_size != 0 && options.zero == 0) {
    note(
        "--shard-size has no effect at stage 0, which shards nothing. Add "
        "--zero 3");
  }
}

inline void check_context(const JobOptions& options, const ModelSource& model) {
  if (options.context > model.positions()) {
    refuse_call("--context is ", options.context, ", but the model in ", model.folder.string(),
                " has only ", model.positions(), " positions");
  }
}

inline bool resumes_checkpoint(const JobOptions& options) {
  return options.resume &&
         !names_in_folder(last_run_in(options.out) / run_files::checkpoints).empty();
}

/// `frozen` says whether all of the model's own weights are, as under adapters.
inline void choose_base_type(JobOptions& options, const ModelSource& model, bool frozen) {
  BaseType trained = model.trained_base_type;
  if (trained != BaseType::f32 &&
      resumes_checkpoint(options)) {  // That run may have chosen another.
    const std::optional<RunRecord> run = read_run_record(last_run_in(options.out));
    trained = run ? base_type_named(member(run->config, "base_type")) : trained;
  }
  if (!options.base_type && trained != BaseType::f32) {
    if (options.precision != JobPrecision::fp32) {
      refuse_call(model.name, " was trained on a base in ", name_of(trained),
                  ", which needs --precision fp32. For the exact base, which gives ",
                  "another model, add --base-type f32");
    }
    options.base_type = trained;
  } else if (!options.base_type) {
    const bool narrows = frozen && options.precision == JobPrecision::fp32;
    options.base_type = narrows ? model.exact_base_type() : BaseType::f32;
  } else if (options.base_type != BaseType::f32 && !frozen) {
    refuse_call("--base-type ", name_of(*options.base_type),
                " is for weights that do not train. Add --lora 16 to train adapters on them");
  } else if (options.base_type != BaseType::f32 && options.precision != JobPrecision::fp32) {
    refuse_call("--base-type ", name_of(*options.base_type),
                " needs --precision fp32, but that is ", name_of(options.precision));
  }
}

/// A model that has adapters goes on with those, so the options may only agree with them.
inline void settle_adapters(JobOptions& options, const ModelSource& model) {
  if (model.adapter.empty()) {
    for (const auto& [name, given] : {std::pair{"alpha", options.lora_alpha.has_value()},
                                      {"dropout", options.lora_dropout.has_value()},
                                      {"targets", !options.lora_targets.empty()}}) {
      if (given && !options.lora) {
        refuse_call("--lora-", name, " needs --lora, the rank of the adapters");
      }
    }
    if (options.lora && model.weights.empty() && !options.out.empty() &&
        !resumes_checkpoint(options)) {
      refuse_call(
          "--lora freezes weights that are random and are not saved, so nothing could "
          "load the adapter. Give a trained --model, or leave out --lora");
    }
    return;
  }
  const AdapterOptions own = read_adapter_config(model.adapter);
  const double alpha = own.alpha_or_default();
  if (options.lora.value_or(own.rank) != own.rank || options.lora_alpha.value_or(alpha) != alpha) {
    refuse_call(model.name, " has adapters of rank ", own.rank, " and alpha ", alpha,
                ". To train those, leave out the --lora flags. For new ones, first "
                "merge them with lockstep export");
  }
  if (!options.lora_targets.empty() && !options.resume) {
    refuse_call(model.name, " has adapters already, so --lora-targets cannot choose ",
                "their layers. For new ones, first merge them with lockstep export");
  }
  if (!own.tokens.empty()) {
    if (options.lora_tokens.value_or(own.tokens) != own.tokens) {
      refuse_call(model.name, " trains the rows of other tokens than --lora-tokens");
    }
    options.lora_tokens = own.tokens;
  }
  options.lora = own.rank;
  options.lora_alpha = alpha;
}

/// Whether this model can be divided as the options say.
inline void check_division(const JobOptions& options, const ModelSource& source) {
  const std::size_t layers = sizes_of(source.config).layers;
  if (options.pipeline > layers + 2) {
    refuse_call("--pipeline is ", options.pipeline, ", but a model of ", layers,
                " layers makes at most ", layers + 2, " stages");
  }
  if (options.slice_count() == 1) {
    return;
  }
  const std::string named =
      concat(options.slices ? "--slices " : "--tensor ", options.slice_count());
  if (options.lora) {
    refuse_call(named, " cannot be used with ",
                source.adapter.empty() ? "--lora" : "the adapters in " + source.name,
                ", since a layer with an adapter cannot be split. --pipeline can");
  }
  if (const std::size_t heads = sizes_of(source.config).key_value_heads;
      heads % options.slice_count() != 0) {
    std::string divisors = "1";
    for (std::size_t count = 2; count <= heads; ++count) {
      divisors += heads % count == 0 ? concat(count == heads ? " or " : ", ", count) : "";
    }
    refuse_call(named, " must divide the heads that this model has for keys and values. Use ",
                divisors);
  }
  const auto model = build_model(source, options);
  try {
    model->split(TensorParallel(options.slice_count()));
  } catch (const Error& error) {
    refuse_call(named, " does not suit this model: ", error.what());
  }
}

}  // namespace lockstep::trainer
