// Families that a program adds. pytorch_test.cpp compares their training with PyTorch's.

#include "io/added_families.hpp"

#include <array>
#include <functional>
#include <nlohmann/json.hpp>
#include "io/runs.hpp"

#include "lockstep/export/export.hpp"
#include "lockstep/lockstep.hpp"
#include "lockstep/train/open_model.hpp"

#include "models/small_models.hpp"

namespace added_families_test {

using namespace lockstep;
using namespace lockstep::testing;

ModelSource opened(const Path& folder) {
  return open_model(folder.string(), {.families = added::both()});
}

Tensor loss_of(LanguageModel& model, std::size_t sample) {
  return model.loss(random_ids(1, 7, 13, sample), random_ids(1, 7, 13, sample + 1));
}

void step(LanguageModel& model, Optimizer& optimizer) {
  accumulate(model, split_batch(2, 1),
             [&](const MicroBatch& part) { return loss_of(model, part.begin); });
  optimizer.step();
}

TEST_CASE("an added family generates and reads packed rows as its plain forward pass would") {
  const auto model =
      opened(fixture("pytorch") / GENERATE("arcee", "olmo2")).build({.dtype = DType::float64});
  std::vector<std::int32_t> text{3, 5};
  const std::vector<std::int32_t> drawn = generate(*model, text, {.tokens = 5, .temperature = 0});
  REQUIRE(drawn.size() == 5);
  for (const std::int32_t token : drawn) {
    const Tensor logits = (*model)(integers({1, text.size()}, text));
    const Numbers last = slice(logits, 1, text.size() - 1, text.size()).to_vector();
    CHECK(token == std::max_element(last.begin(), last.end()) - last.begin());
    text.push_back(token);
  }

  const Tensor ids = random_ids(2, 3, 13);
  const Tensor targets = random_ids(2, 3, 13, 1);
  const Tensor packed = model->log_probs(reshape(ids, {1, 6}), reshape(targets, {1, 6}),
                                         integers({1, 6}, {0, 1, 2, 0, 1, 2}));
  CHECK(gap(reshape(packed, {2, 3}), model->log_probs(ids, targets)) < 1e-12);

  const Tensor shared =
      model->loss(integers({1, 4}, {1, 2, 3, 4}), integers({1, 4}, {-100, -100, 5, 6}),
                  integers({1, 4}, {0, 1, 2, 2}));
  CHECK(gap(shared, model->loss(integers({2, 3}, {1, 2, 3, 1, 2, 4}),
                                integers({2, 3}, {-100, -100, 5, -100, -100, 6}))) < 1e-12);
}

TEST_CASE("an added family trains alike on any layout, whether or not its parts can be split") {
  const ModelSource source = opened(fixture("pytorch") / GENERATE("arcee", "olmo2"));
  const auto logits_after = [&](int world, const MeshShape& shape) {
    const TempFolder folder;
    launch(world, [&](Comm<Threads>& comm) {
      Mesh mesh(comm, shape);
      const auto model = source.build({.dtype = DType::float64, .recompute = world > 1});
      model->split(tensor_parallel(mesh.tensor));
      ShardedModel sharded = shard(*model, mesh);
      SGD optimizer(sharded, {.lr = 0.5});
      step(*model, optimizer);
      save_pretrained(folder.path(), *model);
    });
    return (*opened(folder.path()).build({.dtype = DType::float64}))(random_ids(1, 7, 13));
  };
  const Tensor whole = logits_after(1, {});
  CHECK(gap(whole, (*source.build({.dtype = DType::float64}))(random_ids(1, 7, 13))) > 0.01);
  CHECK(gap(logits_after(2, {.tensor = 2}), whole) < 1e-11);
  CHECK(gap(logits_after(2, {.pipeline = 2}), whole) == 0);
}

TEST_CASE("an added family's adapter is saved, opened and merged") {
  const Path base = fixture("pytorch") / GENERATE("arcee", "olmo2");
  const Tensor ids = random_ids(1, 7, 13);
  const auto model = opened(base).build({.adapters = AdapterOptions{.rank = 2}});
  const Tensor before = (*model)(ids);
  AdamW optimizer(*model, {.lr = 0.05});
  step(*model, optimizer);
  const Tensor after = (*model)(ids);
  CHECK(gap(after, before) > 0.01);

  const TempFolder folder;
  save_pretrained(folder / "adapter", *model, base);
  const ModelSource tuned = opened(folder / "adapter");
  CHECK(gap((*tuned.build())(ids), after) == 0);
  export_model(tuned, folder / "merged");
  CHECK(gap((*opened(folder / "merged").build())(ids), after) < 1e-4);
  CHECK_THROWS_WITH(export_model(tuned, folder / "file", {.format = ExportFormat::gguf}),
                    contains("names no architecture of llama.cpp"));
}

TEST_CASE("an added family's config.json is saved as it was read, with what has changed") {
  const Path source = fixture("pytorch/arcee");
  ModelConfig config = read_config(source, {added::arcee});
  CHECK(sizes_of(config).family == "Arcee");
  set_dropout(config, 0.25);
  const TempFolder folder;
  save_pretrained(folder.path(), *load_pretrained(source, config, DType::float64));
  detail::Json expected = detail::read_json(source / "config.json");
  expected["attention_dropout"] = 0.25;
  CHECK(detail::read_json(folder / "config.json") == expected);

  std::get<LlamaConfig>(config).theta = 7;
  CHECK_THROWS_WITH(save_config(folder.path(), config, DType::float32),
                    contains("cannot save this model as model_type arcee"));
}

TEST_CASE("an added family's plan is within 5% of its run") {
  const ModelSource source = opened(fixture("pytorch") / GENERATE("arcee", "olmo2"));
  const std::vector<std::size_t> peaks = results_of(2, [&](TestComm& comm) {
    const auto model = source.build();
    const Placed<AdamW> optimizer({2, 3}, *model, comm);
    step(*model, *optimizer);
    reset_peak_memory();
    step(*model, *optimizer);
    return memory_usage().peak;
  });
  const auto model = source.build();
  PlanOptions options{.world = 2, .stage = 3};
  options.micro_batches = 2;
  options.activations = footprint(*model, [&] { return loss_of(*model, 0); });
  CHECK(plan<AdamW>(*model, options)[0].at_peak.total() == Approx(peaks[0]).epsilon(0.05));
}

TEST_CASE("a family is known only to the call that is given it, and may replace a built-in one") {
  const Path folder = fixture("pytorch/arcee");
  CHECK(sizes_of(read_config(folder, {added::arcee})).layers == 2);
  CHECK_THROWS_WITH(read_config(folder), contains("model_type is \"arcee\""));
  CHECK_THROWS_WITH(read_config(folder, {added::olmo2}), contains("are olmo2, gpt2, llama"));

  const Family mine{"llama", "Mine", {"LlamaForCausalLM"}, added::read_olmo2};
  CHECK(sizes_of(read_config(fixture("pytorch/llama"), {mine})).family == "Mine");
}

TEST_CASE("a mistake in an added family, or in its own fields, is refused by name") {
  const Path folder = fixture("pytorch/arcee");
  const TempFolder odd;
  odd.write("config.json", R"({"model_type": "arcee", "mlp_bias": 3})");
  CHECK_THROWS_WITH(read_config(odd.path(), {added::arcee}),
                    contains("config.json: mlp_bias is 3"));

  Family family = added::arcee;
  const auto split_model = [&] {
    make_model(read_config(folder, {family}))->split(TensorParallel(2));
  };
  family.parts = [](DecoderParts& parts, const ModelConfig& config, const ConfigFields& fields) {
    added::arcee_parts(parts, config, fields);
    parts.mlp = {[mlp = parts.mlp](std::size_t layer) { return mlp.make(layer); },
                 {.by_column = {"up_proj"}, .by_row = "dwon_proj"}};
  };
  CHECK_THROWS_WITH(split_model(), contains("no Linear named \"dwon_proj\""));
  family.parts = [](DecoderParts& parts, const ModelConfig&, const ConfigFields&) {
    parts.mlp = {};
  };
  CHECK_THROWS_WITH(split_model(), contains("DecoderParts::mlp"));
  family.parts = nullptr;
  CHECK_THROWS_WITH(split_model(), contains("an MLP of its own"));
  family.read = nullptr;
  CHECK_THROWS_WITH(split_model(), contains("needs a model_type, a name, a class and read"));
}

using Ending = std::function<Tensor(const Tensor& output, const Tensor& input)>;

/// An MLP with the names of Llama's layers, and one more step after the last.
struct LongerMlp : Module {
  LongerMlp(std::size_t width, Ending last)
      : gate(add_module<Linear>("gate_proj", width, 8)),
        up(add_module<Linear>("up_proj", width, 8)),
        down(add_module<Linear>("down_proj", 8, width)),
        ending(std::move(last)) {}

  Tensor forward(const Tensor& x) override {
    const Tensor gated = silu(gate(x));
    return ending(down(gated * up(x)), x);
  }

  Linear& gate;
  Linear& up;
  Linear& down;
  Ending ending;
};

TEST_CASE("an added family's MLP that goes on after its last layer stays whole, or is refused") {
  const std::array<Ending, 3> endings{
      [](const Tensor& y, const Tensor& x) { return y + x; },
      [](const Tensor& y, const Tensor& /*x*/) { return silu(y); },
      [](const Tensor& y, const Tensor& /*x*/) { return dropout(y, 0.5, true); }};
  const std::size_t ending = GENERATE(0U, 1U, 2U);
  DecoderParts parts = detail::parts_of(read_config(fixture("pytorch/llama")));
  const auto make = [&](std::size_t /*layer*/) {
    return std::make_shared<LongerMlp>(parts.width, endings.at(ending));
  };
  const Tensor ids = random_ids(1, 7, parts.vocabulary);

  if (ending != 2) {  // Two calls would drop different elements.
    parts.mlp = {make};
    LanguageModel model(parts);
    model.to(DType::float64);
    const Tensor whole = model(ids).detach();
    model.split(TensorParallel(2));
    CHECK(gap(model(ids), whole) < 1e-12);
  }

  parts.mlp = {make, {.by_column = {"gate_proj", "up_proj"}, .by_row = "down_proj"}};
  LanguageModel model(parts);
  model.split(TensorParallel(2));
  CHECK_THROWS_WITH(model(ids), contains("by_row layer, \"down_proj\", as it is"));
  const NoGrad no_grad;
  CHECK_THROWS_WITH(model(ids), contains("give the part no SplitRule"));
}

struct BypassingAttention : DecoderLayer {
  Tensor forward(const Tensor& x, const TokenPlaces& /*places*/) override {
    return causal_attention(x, x, x, {.heads = 1});
  }
};

TEST_CASE("an added family's attention that bypasses attend is refused where it would be wrong") {
  DecoderParts parts = detail::parts_of(small_llama);
  const auto make = [usual = parts.attention](std::size_t layer) -> std::shared_ptr<DecoderLayer> {
    return layer == 1 ? std::make_shared<BypassingAttention>() : usual.make(layer);
  };
  parts.attention = {make};
  LanguageModel model(parts);
  model.recompute_blocks(GENERATE(false, true));
  const Tensor ids = random_ids(1, 4, parts.vocabulary);
  CHECK_NOTHROW(model.loss(ids, ids).backward());
  CHECK_THROWS_WITH(model.loss(ids, ids, integers({1, 4}, {0, 1, 0, 1})),
                    contains("block 1 never called places.attend") && contains("packed"));
  KeyValueCache cache;
  CHECK_THROWS_WITH(model.next_logits(ids, cache), contains("KV cache"));
}

/// `family` doubles the embeddings. The built-in family gives the same
/// logits from a table of doubled weights.
template <class Model>
void check_family_is_kept(const Family& family, const typename Model::Config& sizes) {
  using Config = typename Model::Config;
  const TempFolder folder;
  Model plain(sizes);
  save_pretrained(folder / "base", plain);
  const Tensor ids = random_ids(1, 4, sizes.vocabulary);
  const Tensor unchanged = plain(ids).detach();
  for (float& weight : plain.parameters().front().template mutable_values<float>()) {
    weight *= 2;
  }
  const Tensor expected = plain(ids).detach();
  REQUIRE(gap(expected, unchanged) > 1e-4);

  Config config = std::get<Config>(read_config(folder / "base", {family}));
  config.init_deviation = 0.5;
  CHECK(gap((*load_pretrained(folder / "base", config))(ids), expected) == 0);
  Model direct(config);
  load_weights(folder / "base", direct);
  CHECK(gap(direct(ids), expected) == 0);
  const auto again = make_model(direct.config());
  load_weights(folder / "base", *again);
  CHECK(gap((*again)(ids), expected) == 0);

  CHECK(sizes_of(direct.config()).family == "Mine");
  save_pretrained(folder / "saved", direct);
  CHECK(read_config(folder / "saved", {family}) == ModelConfig(config));
  CHECK(read_config(folder / "saved") != ModelConfig(config));
}

TEST_CASE("an added family stays with every copy of its LlamaConfig or GPT2Config") {
  const auto doubling = [](Family family) {
    family.name = "Mine";
    family.parts = [](DecoderParts& parts, const ModelConfig&, const ConfigFields&) {
      parts.embedding_scale = 2;
    };
    return family;
  };
  LlamaConfig llama = small_llama;
  GPT2Config gpt2 = small_gpt2;
  llama.tied_head = gpt2.tied_head = false;
  check_family_is_kept<Llama>(doubling(detail::family_of(llama)), llama);
  check_family_is_kept<GPT2>(doubling(detail::family_of(gpt2)), gpt2);
}

}  // namespace added_families_test
