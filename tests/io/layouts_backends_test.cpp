// Any layout of ranks must give the bytes of one thread, and read any other layout's checkpoint.

#include <array>
#include <optional>

#include "dist/programs.hpp"
#include "lockstep/io/checkpoint.hpp"
#include "lockstep/io/weights.hpp"
#include "lockstep/nn/adapters.hpp"
#include "lockstep/nn/normalization.hpp"
#include "lockstep/parallel/tensor_parallel.hpp"
#include "models/small_models.hpp"

namespace lockstep::testing::layouts {

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : random_(seed) {}
  int below(int bound) {
    return static_cast<int>(random_.below(static_cast<std::size_t>(bound), thrown_++));
  }
  int divisor_of(int number) {
    int divisor = 0;
    while (divisor == 0 || number % divisor != 0) {
      divisor = 1 + below(number);
    }
    return divisor;
  }

 private:
  Random random_;
  std::uint64_t thrown_ = 0;
};

/// All that may change the bits.
struct Recipe {
  int model = 0;  ///< GPT-2 with a tied head, Llama, Gemma, or a Sequential.
  int slices = 1;
  int optimizer = 0;
  int frozen = 0;  ///< Freezes this many of the first parameters.
  bool half = false;
  bool adapters = false;
  std::vector<MicroBatch> parts{};
};

/// All that may not.
struct Layout {
  int world = 1;
  MeshShape shape{};
  Sharding sharding{};
  bool recompute = false;
  bool offload = false;
  bool shared_files = true;
};

Recipe draw_recipe(Dice& dice) {
  Recipe recipe{.model = dice.below(4)};
  recipe.slices = recipe.model == 3 ? 1 : 1 << dice.below(3);
  recipe.optimizer = dice.below(4);
  recipe.frozen = dice.below(3) == 0 ? 1 + dice.below(6) : 0;
  recipe.half = dice.below(5) == 0;
  recipe.adapters = recipe.slices == 1 && dice.below(3) == 0;
  for (int left = 1 + dice.below(7); left > 0; --left) {
    const std::size_t begin = recipe.parts.empty() ? 0 : recipe.parts.back().end;
    recipe.parts.push_back({begin, begin + 2 + static_cast<std::size_t>(dice.below(2))});
    recipe.parts.back().weight *= left > 1 && dice.below(6) == 0 ? 0 : 1;
  }
  return recipe;
}

Layout draw_layout(Dice& dice, const Recipe& recipe) {
  const int most = std::min(most_ranks, 12);
  Layout layout;
  layout.shape.tensor = dice.divisor_of(recipe.slices);
  layout.shape.pipeline = 1 + dice.below(std::min(most / layout.shape.tensor, 4));
  const int data = 1 + dice.below(most / layout.shape.tensor / layout.shape.pipeline);
  layout.world = data * layout.shape.pipeline * layout.shape.tensor;
  layout.shape.shard_size = dice.divisor_of(data);
  layout.sharding.stage = dice.below(4);
  layout.sharding.options.overlap = dice.below(2) == 0 ? Overlap::on : Overlap::off;
  layout.sharding.options.bucket_bytes = dice.below(2) == 0 ? 256 : 65536;
  layout.recompute = dice.below(2) == 0;
  layout.offload = dice.below(4) == 0;
  return layout;
}

std::string describe(const Layout& layout) {
  return detail::concat("world ", layout.world, ", pipeline ", layout.shape.pipeline, ", tensor ",
                        layout.shape.tensor, ", shard size ", layout.shape.shard_size, ", stage ",
                        layout.sharding.stage, ", shared files ", layout.shared_files);
}

/// It uses one layer three times, and has running statistics.
std::unique_ptr<Module> make_sequential(bool recompute) {
  auto model = std::make_unique<Sequential>();
  const auto shared = std::make_shared<Linear>(5, 5);
  model->add<Linear>(3, 5);
  model->add(shared);
  model->add<BatchNorm1d>(5);
  model->add<Dropout>(0.2);
  model->add(shared);
  model->add<Tanh>();
  model->add(shared).set_recompute(recompute);
  model->add<Linear>(5, 2);
  return model;
}

std::unique_ptr<Module> make(const Recipe& recipe, const TensorParallel& parallel, bool recompute) {
  if (recipe.model == 3) {
    return make_sequential(recompute);
  }
  GPT2Config gpt = dropping_gpt;
  gpt.heads = 4;
  LlamaConfig llama = recipe.model == 1 ? small_llama : small_gemma;
  llama.positions = 5;
  llama.key_value_heads = 4;
  llama.attention_dropout = 0.1;
  llama.tied_head = recipe.model == 2;
  std::unique_ptr<LanguageModel> model;
  if (recipe.model == 0) {
    model = std::make_unique<GPT2>(gpt);
  } else {
    model = std::make_unique<Llama>(llama);
  }
  model->split(parallel);
  model->recompute_blocks(recompute);
  return model;
}

std::unique_ptr<Optimizer> optimizer_of(const Recipe& recipe, Module& model) {
  const std::array methods{method<AdamW>(), method<AdamW8>(), method<Adafactor>(),
                           method<SGD>({.lr = 0.1, .momentum = 0.9})};
  return methods.at(static_cast<std::size_t>(recipe.optimizer)).plain(model);
}

/// Runs `steps`, from the checkpoint in `folder` if there is one, and leaves a checkpoint and the
/// exported weights there. Returns the losses and norms. With no `comm`, it is on one thread.
Numbers train(const Recipe& recipe, Layout layout, TestComm* comm, Range steps,
              const std::filesystem::path& folder) {
  manual_seed(5);
  std::optional<Mesh<TestBackend>> mesh;
  const auto slices = static_cast<std::size_t>(recipe.slices);
  const TensorParallel parallel =
      comm != nullptr ? tensor_parallel(mesh.emplace(*comm, layout.shape).tensor, slices)
                      : TensorParallel(slices);
  const std::unique_ptr<Module> model = make(recipe, parallel, layout.recompute);
  if (recipe.adapters) {
    add_adapters(*model, {.rank = 2});
  }
  for (int index = 0; index < recipe.frozen; ++index) {
    model->parameters().at(static_cast<std::size_t>(index)).freeze();
  }
  layout.sharding.options.precision = recipe.half ? Precision::bf16 : Precision::full;
  layout.sharding.options.half_grads = recipe.half;
  layout.sharding.options.offload = layout.offload ? folder.string() : "";
  std::optional<ShardedModel> sharded;
  if (mesh) {
    sharded.emplace(*model, *mesh, layout.sharding);
  }
  const std::unique_ptr<Optimizer> optimizer = optimizer_of(recipe, *model);
  const std::filesystem::path out =
      layout.shared_files || comm->rank() == 0 ? folder.c_str() : no_such_folder;
  load_checkpoint(out / "checkpoints", *model, *optimizer);
  Numbers log;
  for (std::size_t step = steps.begin; step < steps.end; ++step) {
    const auto loss = [&](const MicroBatch& part) {
      if (recipe.model != 3) {
        return language_loss(*model, step, part);
      }
      const Tensor targets = rows_of(step + 9, part, 2).copy(DType::float32);
      return mse_loss((*model)(rows_of(step, part, 3).copy(DType::float32)), targets);
    };
    log.push_back(accumulate(*model, recipe.parts, loss));
    log.push_back(optimizer->clip_grad_norm(0.5));
    optimizer->step();
    log.push_back(evaluate(*model, {{0, 2}, {2, 3}}, loss));
  }
  save_checkpoint(out / "checkpoints", *model, *optimizer, {.step = steps.end});
  save_weights(out / "weights", *model);
  return log;
}

/// Appends the log, which all ranks must agree on, and returns the exported file.
std::string train_on_ranks(const Recipe& recipe, const Layout& layout, Range steps,
                           const TempFolder& folder, Numbers& log) {
  const auto program = [&](TestComm& comm) {
    const std::filesystem::path shared = rank_0s(folder, comm);
    Numbers mine = train(recipe, layout, &comm, steps, shared);
    const std::string file = file_bytes(shared / "weights");
    mine.insert(mine.end(), file.begin(), file.end());
    comm.barrier();
    return mine;
  };
  const auto seen =
      results_of(layout.world, program, {.timeout = 60, .shared_files = layout.shared_files});
  for (const Numbers& other : seen) {
    REQUIRE(bits_of(other) == bits_of(seen[0]));
  }
  const auto file = seen[0].begin() + static_cast<std::ptrdiff_t>(3 * steps.size());
  log.insert(log.end(), seen[0].begin(), file);
  return {file, seen[0].end()};
}

TEST_CASE("any layout gives the bytes of one thread, and resumes from any other") {
  const int count = most_ranks < 12 ? 6 : 12;
  for (int seed = 0; seed < count; ++seed) {
    Dice dice(static_cast<std::uint64_t>(seed));
    const Recipe recipe = draw_recipe(dice);
    Layout first = draw_layout(dice, recipe);
    Layout second = draw_layout(dice, recipe);
    first.shared_files = seed % 4 >= 2;
    second.shared_files = seed % 3 == 2;
    const bool resumes = seed % 2 == 0;
    CAPTURE(seed, recipe.model, recipe.slices, describe(first), resumes, describe(second));

    const TempFolder alone;
    Numbers expected;
    std::string expected_file;
    if (recipe.half) {  // Only a sharded model has 16-bit weights.
      expected_file = train_on_ranks(recipe, {}, {0, 2}, alone, expected);
    } else {
      expected = train(recipe, {}, nullptr, {0, 2}, alone.path());
      expected_file = file_bytes(alone / "weights");
    }
    const TempFolder folder;
    Numbers log;
    std::string file = train_on_ranks(recipe, first, {0, resumes ? 1U : 2U}, folder, log);
    if (resumes) {
      file = train_on_ranks(recipe, second, {1, 2}, folder, log);
    }
    CHECK(bits_of(log) == bits_of(expected));
    CHECK((file == expected_file));
  }
}

}  // namespace lockstep::testing::layouts
