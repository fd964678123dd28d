#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/train.hpp"
#include "support/catch.hpp"
#include "support/temp_folder.hpp"

namespace classification_test {

using namespace lockstep;
using Ids = std::vector<std::int32_t>;

const std::vector<std::string> labels{"a", "b", "c"};

ModelConfig small_config(const std::string& family) {
  if (family == "llama") {
    return LlamaConfig{.vocabulary = 19,
                       .positions = 80,
                       .width = 8,
                       .layers = 2,
                       .heads = 2,
                       .inner = 12,
                       .init_deviation = 0.4};
  }
  if (family == "gpt2") {
    return GPT2Config{.vocabulary = 19,
                      .positions = 80,
                      .width = 8,
                      .layers = 2,
                      .heads = 2,
                      .init_deviation = 0.4};
  }
  return BertConfig{.distilled = family == "distilbert",
                    .vocabulary = 19,
                    .positions = 80,
                    .width = 8,
                    .layers = 2,
                    .heads = 2,
                    .inner = 12,
                    .init_deviation = 0.4};
}

/// One is a lone token, and one has more than a block of queries.
std::vector<Ids> some_texts() {
  std::vector<Ids> texts;
  for (const std::size_t length : {3U, 1U, 70U, 5U, 2U, 9U, 4U}) {
    Ids& ids = texts.emplace_back();
    while (ids.size() < length) {
      ids.push_back(static_cast<std::int32_t>((7 * ids.size() + 3 * texts.size()) % 19));
    }
  }
  return texts;
}

Examples examples_of(const std::vector<Ids>& texts, const std::vector<std::size_t>& truth) {
  Examples::Builder builder;
  for (std::size_t index = 0; index < texts.size(); ++index) {
    builder.add(labelled_example(texts[index], truth[index]));
  }
  return std::move(builder).finish();
}

const Examples& some_examples() {
  static const Examples examples = examples_of(some_texts(), {0, 1, 2, 2, 1, 0, 1});
  return examples;
}

TEST_CASE("a packed text has the logits that it has alone") {
  const auto model =
      make_classifier(small_config(GENERATE("bert", "distilbert", "llama", "gpt2")), labels);
  const TokenBatch row = Classification(some_examples(), {.shuffle = false}).load(0, {0, 7});
  std::vector<double> alone;
  for (const Ids& ids : some_texts()) {
    const std::vector<double> own = (*model)(Tensor({1, ids.size()}, ids)).to_vector();
    alone.insert(alone.end(), own.begin(), own.end());
  }
  CHECK(model->logits(row.inputs, row.positions).to_vector() == alone);
  CHECK_THROWS_WITH(model->logits(Tensor({1, 3}, Ids{1, 1, 1}), Tensor({1, 3}, Ids{0, 1, 1})),
                    contains("must count up from 0"));
}

TEST_CASE("an encoder's gradients, with dropout, agree with finite differences") {
  ModelConfig config = small_config(GENERATE("bert", "distilbert"));
  set_dropout(config, 0.2);
  const auto model = make_classifier(config, labels, DType::float64);
  const TokenBatch row = Classification(some_examples(), {.shuffle = false}).load(0, {0, 7});
  const auto loss = [&] {
    manual_seed(1);
    return cross_entropy(model->logits(row.inputs, row.positions), row.targets);
  };
  loss().backward();
  for (const Parameter& parameter : model->parameters()) {
    constexpr double step = 1e-6;
    const NoGrad no_grad;
    const Tensor start = parameter.copy();
    const Tensor direction = randn(start.shape(), Random(2), DType::float64);
    const double slope = sum(parameter.grad() * direction).item();
    parameter.assign(start + direction * step);
    const double above = loss().item();
    parameter.assign(start - direction * step);
    const double below = loss().item();
    parameter.assign(start);
    INFO(parameter.name());
    CHECK(slope == Approx((above - below) / (2 * step)).margin(1e-6));
  }
}

/// Gives each text the label that is its first id.
class FirstId : public Classifier {
 public:
  FirstId() : Classifier({"a", "b", "c", "d"}, 8) {}

 private:
  ModuleList& blocks() override { return blocks_; }

  Tensor logits_of(const detail::PackedTexts& row) override {
    return detail::pooled_tokens(embedding(row.ids, table_), row.texts, false);
  }

  ModuleList& blocks_ = add_module<ModuleList>("blocks");
  Parameter& table_ = add_parameter(
      "table", Parameter(Tensor(
                   {4, 4}, std::vector<float>{1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1})));
};

TEST_CASE("accuracy, macro F1 and the confusions are those worked out by hand") {
  // Of three a, two are taken for b. Both b are right. One c is taken for a, and d never occurs.
  const Examples examples = examples_of({{0}, {1}, {1}, {1}, {1}, {0}}, {0, 0, 0, 1, 1, 2});
  launch(1, [&](Comm<Threads>& comm) {
    FirstId model;
    const Classification task(examples, {.batch = 4, .micro_batch = 3}, true);
    const HeldOutLoss score = held_out_loss(model, comm, task).value_or(HeldOutLoss{});
    CHECK(score.metrics.at("accuracy") == Approx(0.5));
    CHECK(score.metrics.at("macro_f1") == Approx((2.0 / 5 + 4.0 / 6 + 0) / 3));
    const std::vector<Classification::Confusion> confusions = Classification::confusions(score);
    REQUIRE(confusions.size() == 4);
    CHECK(std::vector{confusions[0].label, confusions[0].predicted, confusions[0].count} ==
          std::vector<std::size_t>{0, 1, 2});

    const std::vector<Prediction> predictions = classify(model, comm, {{3, 0}, {1}});
    CHECK(predictions.at(0).label == 3);
    CHECK(predictions.at(1).probability == Approx(2.718281828 / (2.718281828 + 3)));
  });
}

TEST_CASE("a classifier has the same bits at every stage, and loads as it was saved") {
  ModelConfig config = small_config(GENERATE("bert", "distilbert", "llama"));
  const bool adapts = GENERATE(false, true);
  set_dropout(config, 0.1);
  const TempFolder here;
  save_pretrained(here / "base", *make_classifier(config, {"x", "y"}));
  const ModelSource base = open_model((here / "base").string());
  const Classification task(some_examples(), {.batch = 5, .micro_batch = 2});
  const auto probabilities = [](Classifier& model, const Ranks& ranks) {
    std::vector<double> all;
    for (const Prediction& prediction : classify(model, ranks, some_texts())) {
      all.push_back(prediction.probability);
    }
    return all;
  };

  std::vector<std::vector<double>> results;
  for (int stage = 0; stage <= 3; ++stage) {
    launch(stage == 0 ? 1 : 3, [&](Comm<Threads>& comm) {
      const auto model = base.build_classifier(
          {.recompute = stage == 3,
           .adapters = adapts ? std::optional(AdapterOptions{.rank = 2}) : std::nullopt,
           .labels = labels});
      const auto optimizer = make_optimizer(stage, *model, comm, {.lr = 0.01});
      Trainer(*model, *optimizer, comm, task, {.steps = 3}).run();
      save_pretrained(here / "trained", *model, here / "base");
      if (const std::vector<double> own = probabilities(*model, comm); comm.rank() == 0) {
        results.push_back(own);
      }
    });
    CHECK(results.back() == results.front());
  }

  const ModelSource trained = open_model((here / "trained").string());
  CHECK(trained.labels == labels);
  CHECK_THROWS_WITH(trained.build(), contains("cannot be used as a language model"));
  launch(1, [&](Comm<Threads>& comm) {
    CHECK(probabilities(*trained.build_classifier({.seed = 5}), comm) == results.front());
    CHECK(probabilities(*base.build_classifier({.labels = labels}), comm) != results.front());
  });
}

}  // namespace classification_test
