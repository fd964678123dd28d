#include "trainer/job/checks.hpp"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>

#include "lockstep/data/run_files.hpp"
#include "lockstep/io/hugging_face/adapter_config.hpp"
#include "lockstep/io/hugging_face/base_record.hpp"
#include "lockstep/nn/tensor_parallel.hpp"
#include "lockstep/parallel/expert_parallel.hpp"
#include "lockstep/train/run_migration.hpp"
#include "trainer/job/defaults.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {

namespace {

void check_islands(const Settings& settings) {
  const ShardOptions& sharding = settings.sharding;
  if (sharding.no_sync && sharding.islands != 0) {
    refuse_call("--no-sync makes one island for each rank, but --islands is ",
                sharding.islands.value, ". Leave out --no-sync");
  }
  if (sharding.islands == 0 && (settings.sync_every > 1 || sharding.compress)) {
    refuse_call(sharding.compress ? "--compress" : "--sync-every",
                " needs --islands, such as one for each machine");
  }
  if (settings.sync_every > 1 && settings.mixed()) {
    refuse_call("--sync-every needs --precision fp32 or fp64, but it is ", settings.precision());
  }
  if (sharding.compress && (sharding.half_grads || settings.build.dtype != DType::float32)) {
    refuse_call("--compress rounds float32, so it cannot be used with ",
                sharding.half_grads ? "--half-grads" : "--precision fp64");
  }
}

}  // namespace

void check_training_options(const Settings& settings) {
  if (settings.sharding.half_grads && !settings.mixed()) {
    refuse_call("--half-grads needs --precision bf16 or fp16, but it is ", settings.precision());
  }

  check_islands(settings);
  if (settings.loop.steps != 0 && settings.epochs) {
    refuse_call("--steps and --epochs both say how long to train. Give one of them");
  }
  if (!settings.reading.validation.empty() && settings.reading.held_out > 0.0) {
    refuse_call("--val and --val-fraction both say what to hold out. Give one of them");
  }
  if (settings.reading.held_out == 0.0 &&
      (settings.gave("eval-every") || settings.gave("eval-batches"))) {
    note(
        "--val-fraction 0 turns validation off, so --eval-every and --eval-batches have no effect");
  }
  const auto unused_unless = [&](bool used, const char* name, double value, double usual) {
    if (!used && value != usual) {
      note("--", name, " has no effect on --optimizer ", name_of(settings.optimizer.kind));
    }
  };
  const OptimizerOptions usual;
  unused_unless(is_adam(settings), "beta1", settings.optimizer.beta1, usual.beta1);
  unused_unless(is_adam(settings), "beta2", settings.optimizer.beta2, usual.beta2);
  unused_unless(settings.optimizer.kind == OptimizerKind::sgd, "momentum",
                settings.optimizer.momentum, usual.momentum);
}

void check_layout(const Settings& settings) {
  const Layout& layout = settings.layout;

  if (layout.world % (layout.pipeline * layout.tensor) != 0) {
    const std::size_t needed = layout.pipeline * layout.tensor;
    refuse_call(layout.pipeline > 1 ? concat("--pipeline ", layout.pipeline, ' ') : "",
                layout.pipeline > 1 && layout.tensor > 1 ? "with " : "",
                layout.tensor > 1 ? concat("--tensor ", layout.tensor, ' ') : "",
                "needs a multiple of ", needed, " ranks, but --world is ", layout.world,
                layout.remote ? ". Start it with mpirun -n " : ". Give --world ",
                round_up(layout.world, needed));
  }
  if (layout.slice_count() % layout.tensor != 0) {
    refuse_call("--tensor ", layout.tensor, " must divide --slices, which is ",
                layout.slice_count(),
                settings.out.resume
                    ? concat(" so far in this run. To change that, add --slices ", layout.tensor)
                    : "");
  }
  if (layout.shard_size != 0 && layout.data_parallel_ranks() % layout.shard_size != 0) {
    refuse_call("--shard-size ", layout.shard_size,
                " must divide the number of data-parallel ranks, which is ",
                layout.data_parallel_ranks());
  }
  if (layout.data_parallel_ranks() % layout.expert_ranks != 0) {
    refuse_call("--expert-ranks ", layout.expert_ranks,
                " must divide the number of data-parallel ranks, which is ",
                layout.data_parallel_ranks());
  }
  if (std::cmp_not_equal(settings.expert_ranks(), layout.expert_ranks)) {
    refuse_call("--expert-ranks cannot go with --islands, --no-sync or --shard-size");
  }
  if (layout.zero > 0 && layout.data_parallel_ranks() > 1 && settings.team_size() == 1) {
    note("--zero has no effect here, as it shards only among ranks that share an island. ",
         "Give fewer --islands than ranks, or a --shard-size");
  }
  if (const std::size_t data = layout.data_parallel_ranks(); settings.islands() > 1 && data > 1 &&
                                                             settings.team_size() == data &&
                                                             layout.shard_size != data) {
    note("Warning: ", data, " ranks cannot be divided evenly among ", settings.islands(),
         " islands, so all run each island together, and send as much as without islands. Give "
         "--islands ",
         data);
  }
  if (layout.shard_size != 0 && layout.zero == 0 && settings.islands() == 0) {
    note("--shard-size has no effect at stage 0, which shards nothing. Add --zero 3");
  }
}

void check_context(const Settings& settings, const ModelSource& model) {
  if (settings.batching.context > model.positions()) {
    refuse_call("--context is ", settings.batching.context, ", but the model in ",
                model.folder.string(), " has only ", model.positions(), " positions");
  }
}

bool resumes_checkpoint(const Settings& settings) {
  return settings.out.resume &&
         !names_in_folder(last_run_in(settings.out.path) / run_files::checkpoints).empty();
}

void choose_base_type(Settings& settings, const ModelSource& model, bool frozen) {
  ModelOptions& build = settings.build;
  BaseType trained = model.trained_base_type;
  if (trained != BaseType::f32 &&
      resumes_checkpoint(settings)) {  // That run may have chosen another.
    const std::optional<RunRecord> run = read_run_record(last_run_in(settings.out.path));
    trained = run ? base_type_named(member(run->config, "base_type")) : trained;
  }
  if (!build.base_type && trained != BaseType::f32) {
    if (settings.precision() != "fp32") {
      refuse_call(model.name, " was trained on a base in ", name_of(trained),
                  ", which needs --precision fp32. For the exact base, which gives ",
                  "another model, add --base-type f32");
    }
    build.base_type = trained;
  } else if (!build.base_type) {
    const bool narrows = frozen && settings.precision() == "fp32";
    build.base_type = narrows ? model.exact_base_type() : BaseType::f32;
  } else if (build.base_type != BaseType::f32 && !frozen) {
    refuse_call("--base-type ", name_of(*build.base_type),
                " is for weights that do not train. Add --lora 16 to train adapters on them");
  } else if (build.base_type != BaseType::f32 && settings.precision() != "fp32") {
    refuse_call("--base-type ", name_of(*build.base_type), " needs --precision fp32, but that is ",
                settings.precision());
  }
}

void settle_adapters(Settings& settings, const ModelSource& model) {
  if (model.adapter.empty()) {
    for (const char* flag : {"lora-alpha", "lora-dropout", "lora-targets"}) {
      if (settings.gave(flag) && !settings.adapts()) {
        refuse_call("--", flag, " needs --lora, the rank of the adapters");
      }
    }
    if (settings.adapts() && model.weights.empty() && !settings.out.path.empty() &&
        !resumes_checkpoint(settings)) {
      refuse_call(
          "--lora freezes weights that are random and are not saved, so nothing could load the "
          "adapter. Give a trained --model, or leave out --lora");
    }
    return;
  }
  const AdapterOptions own = read_adapter_config(model.adapter);
  const double alpha = own.alpha_or_default();
  if ((settings.adapts() && settings.adapters.rank != own.rank) ||
      settings.adapters.alpha.value_or(alpha) != alpha) {
    refuse_call(model.name, " has adapters of rank ", own.rank, " and alpha ", alpha,
                ". To train those, leave out the --lora flags. For new ones, first merge them with "
                "lockstep export");
  }
  if (!settings.adapters.targets.empty() && !settings.out.resume && !settings.model.is_copy) {
    refuse_call(model.name, " has adapters already, so --lora-targets cannot choose ",
                "their layers. For new ones, first merge them with lockstep export");
  }
  if (!own.tokens.empty()) {
    if (settings.has_adapter_tokens && settings.adapters.tokens != own.tokens) {
      refuse_call(model.name, " trains the embeddings of other tokens than the run to resume did");
    }
    settings.adapters.tokens = own.tokens;
    settings.has_adapter_tokens = true;
  }
  settings.adapters.rank = own.rank;
  settings.adapters.alpha = alpha;
}

void check_division(const Job& job) {
  const Settings& settings = job.settings;
  const ModelSource& source = job.model;
  const std::size_t layers = sizes_of(source.config).layers;
  if (settings.layout.pipeline > layers + 2) {
    refuse_call("--pipeline is ", settings.layout.pipeline, ", but a model of ", layers,
                " layers makes at most ", layers + 2, " stages");
  }
  try {
    if (settings.expert_ranks() > 1) {
      divide_experts(*job.build_model(), settings.expert_ranks());
    }
  } catch (const Error& error) {
    refuse_call("--expert-ranks does not suit this model: ", error.what());
  }
  if (settings.layout.slice_count() == 1) {
    return;
  }
  const std::string named =
      concat(settings.layout.slices ? "--slices " : "--tensor ", settings.layout.slice_count());
  if (settings.adapts()) {
    refuse_call(named, " cannot be used with ",
                source.adapter.empty() ? "--lora" : "the adapters in " + source.name,
                ", since a layer with an adapter cannot be split. --pipeline can");
  }
  const auto model = job.build_model();
  try {
    dynamic_cast<LanguageModel&>(*model).split(TensorParallel(settings.layout.slice_count()));
  } catch (const Error& error) {
    if (const std::size_t heads = sizes_of(source.config).key_value_heads;
        heads % settings.layout.slice_count() != 0) {
      std::string divisors = "1";
      for (std::size_t count = 2; count <= heads; ++count) {
        divisors += heads % count == 0 ? concat(count == heads ? " or " : ", ", count) : "";
      }
      refuse_call(named, " must divide the heads that this model has for keys and values. Use ",
                  divisors);
    }
    refuse_call(named, " does not suit this model: ", error.what());
  }
}

}  // namespace lockstep::trainer
