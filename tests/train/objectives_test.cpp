#include <cmath>
#include <functional>
#include <memory>
#include <stdexcept>
#include <vector>

#include "lockstep/comm/threads.hpp"
#include "lockstep/dist/sharded_model.hpp"
#include "lockstep/nn/matmul.hpp"
#include "lockstep/nn/quantize.hpp"
#include "lockstep/optim/sgd.hpp"
#include "lockstep/train/distillation.hpp"
#include "lockstep/train/dpo.hpp"
#include "lockstep/train/grpo.hpp"
#include "lockstep/train/trainer.hpp"
#include "models/small_models.hpp"
#include "support/catch.hpp"

namespace objectives_test {

using namespace lockstep;
using namespace lockstep::testing;
using lockstep::Ranks;
using Ids = std::vector<std::int32_t>;

Example answered(const Ids& prompt, const Ids& answer) {
  Example example{prompt, std::vector<std::uint8_t>(prompt.size())};
  example.ids.insert(example.ids.end(), answer.begin(), answer.end());
  example.trained.resize(example.ids.size(), 1);
  return example;
}

Examples listed(const std::vector<Example>& all) {
  Examples::Builder builder;
  for (const Example& example : all) {
    builder.add(example);
  }
  return std::move(builder).finish();
}

/// From the whole logits of the example alone.
Tensor plain_log_prob(LanguageModel& model, const Example& example) {
  const std::size_t time = example.ids.size() - 1;
  const Tensor all =
      log_softmax(model(Tensor({1, time}, Ids(example.ids.begin(), example.ids.end() - 1))));
  std::vector<double> mask(all.numel());
  for (std::size_t token = 0; token < time; ++token) {
    mask[token * model.vocabulary() + static_cast<std::size_t>(example.ids[token + 1])] =
        example.trained[token + 1];
  }
  return sum(all * Tensor(all.shape(), mask));
}

/// The loss of a task's first step, whose gradient it leaves in the model.
double first_loss(const Task& task, Module& model, const Ranks& ranks, Metrics* found = nullptr) {
  const TaskStep step = task.prepare(model, ranks, 0);
  Metrics metrics = step.metrics;
  const double loss = accumulate(model, step.micro_batches,
                                 [&](const MicroBatch& part) { return step.loss(part, metrics); });
  if (found != nullptr) {
    *found = metrics;
  }
  return loss;
}

void on_one_rank(const std::function<void(const Ranks&)>& work) {
  launch(1, [&](auto& comm) { work(comm); });
}

Numbers trained_gradients(const Module& model) {
  std::vector<Parameter> parameters = model.parameters();
  std::erase_if(parameters, std::mem_fn(&Parameter::frozen));
  return take_gradients(parameters);
}

double gradient_gap(Module& model, const Numbers& found, const Tensor& expected) {
  expected.backward();
  const Numbers wanted = trained_gradients(model);
  return gap(doubles({found.size()}, found), doubles({wanted.size()}, wanted));
}

const std::vector<Example> chosen{answered({1, 2, 3, 4}, {5, 6}), answered({1, 2, 7}, {8, 9, 10}),
                                  answered({3}, {3, 3})};
const std::vector<Example> rejected{answered({1, 2, 3, 4}, {5, 7, 7}), answered({1, 2, 7}, {2}),
                                    answered({3}, {4, 0, 1})};

TEST_CASE("a pair shares its prompt, and is never parted") {
  const ExampleSampler pairs(listed(chosen), {.batch = 3, .row_tokens = 1, .shuffle = false},
                             listed(rejected));
  REQUIRE(pairs.rows(0).size() == 3);
  const PackedRow row = pairs.pack(0, {0, 1});
  CHECK(row.inputs == Ids{1, 2, 3, 4, 5, 4, 5, 7});
  CHECK(row.positions == Ids{0, 1, 2, 3, 4, 3, 4, 5});
  CHECK(row.targets == Ids{-100, -100, -100, 5, 6, 5, 7, 7});
  CHECK(Ids(row.examples.begin() + 3, row.examples.end()) == Ids{0, 0, 1, 1, 1});
  CHECK(pairs.rows(0)[0].size.inputs == 8);
  CHECK(pairs.rows(0)[0].size.targets == 5);
  CHECK_THROWS_WITH(ExampleSampler(listed(chosen), {}, listed({chosen[0]})),
                    contains("3 examples with 1"));
}

TEST_CASE("DPO has the loss and the gradient of its definition") {
  const auto model = small_model(1);
  const auto reference = small_model(2);
  const DPO task(listed(chosen), listed(rejected), {.batch = 3, .micro_batch = 2}, 0.3);
  double loss = 0;
  on_one_rank([&](const Ranks& ranks) {
    task.score_reference(*reference, ranks, 0);
    loss = first_loss(task, *model, ranks);
  });
  const Numbers found = trained_gradients(*model);
  Tensor expected = Tensor::zeros({}, DType::float64);
  for (std::size_t pair = 0; pair < 3; ++pair) {
    const auto reward = [&](const Example& example) {
      return (plain_log_prob(*model, example) - plain_log_prob(*reference, example).detach()) * 0.3;
    };
    expected = expected - log(sigmoid(reward(chosen[pair]) - reward(rejected[pair]))) / 3;
  }
  CHECK(loss == Approx(expected.item()).epsilon(1e-12));
  CHECK(gradient_gap(*model, found, expected) < 1e-12);
}

TEST_CASE("DPO's reference is the model with its adapters off, and is never guessed") {
  const auto base = small_model(1);
  const auto adapted = small_model(1);
  add_adapters(*adapted, {.rank = 2, .tokens = {5}});
  for (const Parameter& parameter : adapted->parameters()) {
    if (!parameter.frozen()) {
      parameter.assign(noise(parameter.shape(), 7));
    }
  }
  const ExampleSampler::Options options{.batch = 2, .shuffle = false};
  const DPO by_itself(listed(chosen), listed(rejected), options);
  const DPO told(listed(chosen), listed(rejected), options);
  std::vector<double> losses;
  on_one_rank([&](const Ranks& ranks) {
    told.score_reference(*base, ranks, 0);
    losses = {first_loss(by_itself, *adapted, ranks), first_loss(told, *adapted, ranks)};
  });
  CHECK(losses[0] == losses[1]);
  CHECK(std::abs(losses[0] - std::log(2)) > 0.01);
  CHECK_THROWS_WITH(on_one_rank([&](const Ranks& ranks) { told.prepare(*adapted, ranks, 1); }),
                    contains("score_reference"));
  CHECK_THROWS_WITH(on_one_rank([&](const Ranks& ranks) { by_itself.prepare(*base, ranks, 1); }),
                    contains("needs a reference"));
  adapted->parameters().front().freeze(false);
  CHECK_THROWS_WITH(on_one_rank([&](const Ranks& ranks) { by_itself.prepare(*adapted, ranks, 1); }),
                    contains("only adapters"));
}

TEST_CASE("the divergence from a teacher is that of the whole logits, over several blocks") {
  const bool adapts = GENERATE(false, true);
  const std::size_t padding = GENERATE(0U, 3U);
  const auto student = small_model(1);
  if (adapts) {
    add_adapters(*student, {.rank = 2, .targets = {"q_proj", "lm_head"}});
    for (const Parameter& parameter : student->parameters()) {
      parameter.assign(noise(parameter.shape(), parameter.numel()) * 0.5);
    }
  }
  GPT2Config wider = small_gpt2;
  wider.width = 10;
  wider.vocabulary += padding;
  wider.embedding_dropout = wider.attention_dropout = wider.residual_dropout = 0;
  const auto teacher = scrambled<GPT2>(wider);
  const Tensor ids = random_ids(10, 40, 11);
  const Tensor targets = random_ids(10, 40, 11, 1);
  std::vector<double> counts(400, 1);
  for (std::size_t token = 0; token < 400; token += 4) {
    targets.mutable_values<std::int32_t>()[token] = ignored_index;
    counts[token] = 0;
  }
  const TeacherLoss taught = teacher_loss(*student, *teacher, ids, targets);
  (taught.divergence * 2).backward();
  const Numbers found = trained_gradients(*student);

  const Tensor log_p = log_softmax(slice((*teacher)(ids), 2, 0, 11)).detach();
  const Tensor each = exp(log_p) * (log_p - log_softmax((*student)(ids)));
  const Tensor expected = sum(each * doubles({10, 40, 1}, counts)) / 300;
  CHECK(taught.divergence.item() == Approx(expected.item()).epsilon(1e-12));
  CHECK(taught.cross_entropy == Approx(student->loss(ids, targets).item()).epsilon(1e-12));
  CHECK(gradient_gap(*student, found, expected * 2) < 1e-12);
  CHECK(taught.agreement < 0.9);
  CHECK(teacher_loss(*student, *student, ids, targets).agreement == 1);
}

TEST_CASE("distillation holds a small part of the logits") {
  LlamaConfig config = small_llama;
  config.vocabulary = 8000;
  Llama student(config);
  Llama teacher(config);
  const Tensor ids = random_ids(64, 40, 8000);
  const std::size_t peak =
      activation_peak([&] { teacher_loss(student, teacher, ids, ids).divergence.backward(); });
  CHECK(peak < ids.numel() * 8000 * sizeof(float) / 3);
}

TEST_CASE("GRPO has the loss and the gradient of its definition") {
  const auto model = small_model(1);
  const std::vector<Ids> prompts{{1, 2, 3}, {1, 2, 4, 4}, {9}};
  std::vector<GRPO::Answer> answers;
  const Numbers rewards{0, 1, 1, 4, 0.1, 0.1, 0.1, 0.1, -2, 0, 0, 2};
  const auto reward = [&](const std::vector<GRPO::Answer>& given) {
    answers = given;
    return Numbers(rewards);
  };
  const GRPO task(GRPO::prompts(prompts), reward,
                  {.prompts = {.batch = 3, .micro_batch = 1, .shuffle = false},
                   .generations = 4,
                   .tokens = 5,
                   .stop_tokens = {6}});
  double loss = 0;
  Metrics metrics;
  on_one_rank([&](const Ranks& ranks) { loss = first_loss(task, *model, ranks, &metrics); });
  const Numbers found = trained_gradients(*model);

  const double first = std::sqrt(3.0) + 1e-4;
  const double last = std::sqrt(8.0 / 3) + 1e-4;
  const Numbers advantages{
      -1.5 / first, -0.5 / first, -0.5 / first, 2.5 / first, 0, 0, 0, 0, -2 / last, 0, 0, 2 / last};
  Tensor surrogate = Tensor::zeros({}, DType::float64);
  double tokens = 0;
  double expected = 0;
  for (std::size_t index = 0; index < 12; ++index) {
    CHECK(answers[index].prompt == index / 4);
    Ids ids = answers[index].ids;
    ids.resize(std::min<std::size_t>(ids.size() + 1, 5), 6);
    surrogate =
        surrogate - plain_log_prob(*model, answered(prompts[index / 4], ids)) * advantages[index];
    expected -= advantages[index] * static_cast<double>(ids.size());
    tokens += static_cast<double>(ids.size());
  }
  CHECK(tokens < 60);  // Some answer has stopped early.
  CHECK(answers[0].ids != answers[1].ids);
  CHECK(loss == Approx(expected / tokens).margin(1e-12));
  CHECK(gradient_gap(*model, found, surrogate / tokens) < 1e-12);
  CHECK(metrics.at("reward") == Approx(6.4 / 12));
  CHECK(metrics.at("answer_tokens") == Approx(tokens / 12));
  CHECK(metrics.at("tied_groups") == Approx(1.0 / 3));
  CHECK(metrics.at("log_prob_gap") == 0);
}

TEST_CASE("sampling sees the bits of training's log-probabilities, in each matmul and base type") {
  const auto [matmul, type] = GENERATE(table<Matmul, BaseType>({{Matmul::fp32, BaseType::f32},
                                                                {Matmul::int16, BaseType::f32},
                                                                {Matmul::int8, BaseType::f32},
                                                                {Matmul::fp32, BaseType::bf16},
                                                                {Matmul::int16, BaseType::bf16},
                                                                {Matmul::int8, BaseType::bf16},
                                                                {Matmul::fp32, BaseType::q8},
                                                                {Matmul::fp32, BaseType::q4}}));
  manual_seed(3);
  Llama model({.vocabulary = 300,
               .positions = 90,
               .width = 128,
               .layers = 2,
               .heads = 4,
               .key_value_heads = 2,
               .inner = 192,
               .init_deviation = 0.1});
  add_adapters(model, {.rank = 4});
  quantize_frozen(model, type);
  set_matmul(model, matmul);
  for (const Parameter& parameter : model.parameters()) {
    if (!parameter.frozen()) {
      parameter.assign(noise(parameter.shape(), 1).copy(DType::float32) * 0.1);
    }
  }
  const Ids longer(70, 8);
  const std::vector<Ids> prompts{longer, longer, {8, 8, 2}, longer, {5}};
  std::vector<std::vector<double>> seen;
  const std::vector<Ids> answers = generate_batch(
      model, prompts, {.tokens = 12}, {.sequences = 3, .vary = true, .log_probs = &seen});
  std::vector<Example> examples;
  examples.reserve(prompts.size());
  for (std::size_t index = 0; index < prompts.size(); ++index) {
    examples.push_back(answered(prompts[index], answers[index]));
  }
  const PackedRow row = ExampleSampler(listed(examples), {.shuffle = false}).pack(0, {0, 5});
  const Shape shape{1, row.inputs.size()};
  const Numbers each = model
                           .log_probs(Tensor(shape, row.inputs), Tensor(shape, row.targets),
                                      Tensor(shape, row.positions))
                           .to_vector();
  std::vector<std::vector<double>> trained(prompts.size());
  for (std::size_t token = 0; token < each.size(); ++token) {
    if (row.targets[token] != PackedRow::ignored) {
      trained[static_cast<std::size_t>(row.examples[token])].push_back(each[token]);
    }
  }
  CHECK(seen == trained);
  CHECK(seen[0].size() == 12);
  CHECK(answers[0] != answers[1]);
}

TEST_CASE("a reward that throws, or is not a number, ends the run on every rank") {
  const std::size_t kind = GENERATE(0U, 1U, 2U);
  const auto reward = [&](const std::vector<GRPO::Answer>& answers) {
    if (kind == 0) {
      throw std::runtime_error("no judge");
    }
    return std::vector<double>(answers.size() + kind - 1, kind == 1 ? std::nan("") : 0);
  };
  const GRPO task(GRPO::prompts({{1}, {2}}), reward, {.tokens = 2});
  std::vector<std::string> errors(2);
  launch(2, [&](auto& comm) {
    const auto model = small_model(1);
    ShardedModel sharded = shard(*model, comm, {.stage = 3});
    SGD optimizer(sharded, {.lr = 0.1});
    try {
      Trainer(*model, optimizer, comm, task, {.steps = 1}).run();
    } catch (const Error& error) {
      errors[static_cast<std::size_t>(comm.rank())] = error.what();
    }
  });
  for (const std::string& error : errors) {
    CHECK_THAT(error, contains(kind == 0 ? "no judge" : "for each answer"));
  }
}

}  // namespace objectives_test
