#pragma once

// What the two examples share: their command line, and the training of a classifier on one batch.

#include <charconv>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "layouts.hpp"
#include "lockstep/io/weights.hpp"
#include "lockstep/nn.hpp"
#include "tutorial.hpp"

namespace networks {

struct Arguments {
  std::string weights{};  ///< A folder with model.safetensors.
  std::size_t steps = 5;
  std::size_t ranks = 0;        ///< 0 shards nothing.
  std::size_t micro_batch = 0;  ///< 0 means the whole batch.
  std::optional<double> lr{};
  bool float64 = false;
  bool dropout = true;
  bool padding = true;   ///< Whether sequences differ in length.
  std::string record{};  ///< A file for the batch, the first logits and the losses.
};

inline Arguments parse(const std::vector<std::string>& words) {
  const auto refuse = [](const std::string& word) {
    throw std::runtime_error("cannot use \"" + word + "\". The arguments are FOLDER [--steps N] " +
                             "[--ranks N] [--micro-batch N] [--lr RATE] [--float64] " +
                             "[--no-dropout] [--no-padding] [--record FILE]");
  };
  const auto number = [&](const std::string& word) {
    unsigned short value = 0;
    const auto parsed = std::from_chars(word.data(), word.data() + word.size(), value);
    if (parsed.ec != std::errc() || parsed.ptr != word.data() + word.size() || value == 0) {
      refuse(word);
    }
    return value;
  };
  Arguments arguments;
  for (std::size_t at = 0; at < words.size(); ++at) {
    const std::string& word = words[at];
    const bool has_value = at + 1 < words.size();
    if (word == "--steps" && has_value) {
      arguments.steps = number(words[++at]);
    } else if (word == "--ranks" && has_value) {
      arguments.ranks = number(words[++at]);
    } else if (word == "--micro-batch" && has_value) {
      arguments.micro_batch = number(words[++at]);
    } else if (word == "--record" && has_value) {
      arguments.record = words[++at];
    } else if (word == "--lr" && has_value) {
      char* end = nullptr;
      arguments.lr = std::strtod(words[++at].c_str(), &end);
      if (words[at].empty() || *end != '\0') {
        refuse(words[at]);
      }
    } else if (word == "--float64") {
      arguments.float64 = true;
    } else if (word == "--no-dropout") {
      arguments.dropout = false;
    } else if (word == "--no-padding") {
      arguments.padding = false;
    } else if (at == 0 && !word.empty() && word[0] != '-') {
      arguments.weights = word;
    } else {
      refuse(word);
    }
  }
  if (!words.empty() && arguments.weights.empty()) {
    refuse(words[0]);
  }
  return arguments;
}

struct Batch {
  lockstep::Tensor inputs;
  lockstep::Tensor labels;
};

/// Tensors to be saved by name.
struct Record : lockstep::Module {
  using Module::add_buffer;
};

/// Takes `steps` steps on `batch`, and prints each if `verbose`.
inline Outcome train(lockstep::Module& model, lockstep::Optimizer& optimizer, const Batch& batch,
                     std::size_t micro_batch, std::size_t steps, bool verbose) {
  using namespace lockstep;
  const std::size_t samples = batch.labels.numel();
  const std::vector<MicroBatch> parts =
      split_batch(samples, micro_batch == 0 ? samples : micro_batch);
  const auto loss = [&](const MicroBatch& part) {
    return cross_entropy(model(slice(batch.inputs, 0, part.begin, part.end)),
                         slice(batch.labels, 0, part.begin, part.end));
  };
  Outcome outcome;
  for (std::size_t step = 1; step <= steps; ++step) {
    const auto start = std::chrono::steady_clock::now();
    outcome.losses.push_back(accumulate(model, parts, loss));
    optimizer.step();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    if (verbose) {
      std::printf("step %zu: loss %.6f, %.4f s\n", step, outcome.losses.back(), taken.count());
    }
  }
  outcome.evaluation = evaluate(model, parts, loss);
  return outcome;
}

using MakeModel = std::function<std::unique_ptr<lockstep::Module>()>;

/// Trains a new model on one thread and on three ranks, and checks that they agree.
template <class Opt>
void train_small(const MakeModel& make_model, const Batch& batch, std::size_t steps,
                 const typename Opt::Options& options) {
  const Comparison comparison = compare_layouts([&](Ranks* ranks) {
    const std::unique_ptr<lockstep::Module> model = make_model();
    const auto sharded = shard_over(ranks, *model);
    Opt optimizer(*model, options);
    Outcome outcome = train(*model, optimizer, batch, small_micro_batch, steps, ranks == nullptr);
    outcome.add_state(*model, optimizer);
    return outcome;
  });
  const std::vector<double>& losses = comparison.alone.losses;
  tutorial::claim(losses.back() < 0.7 * losses.front(), "the loss falls by more than 30%");
  tutorial::claim(comparison.same,
                  "three ranks at stage 3, two of them idle at times, have one thread's weights, "
                  "buffers, losses and evaluation, bit for bit");
}

/// Fine-tunes the weights that `arguments` names.
template <class Opt>
void fine_tune(const MakeModel& make_model, Batch batch, const Arguments& arguments,
               typename Opt::Options options) {
  using namespace lockstep;
  options.lr = arguments.lr.value_or(options.lr);
  const DType dtype = arguments.float64 ? DType::float64 : DType::float32;
  if (batch.inputs.dtype() == DType::float32) {
    batch.inputs = batch.inputs.copy(dtype);
  }
  const auto load = [&] {
    std::unique_ptr<Module> model = make_model();
    model->to(dtype);
    load_weights(arguments.weights, *model);
    return model;
  };
  Outcome first_rank;
  const auto program = [&](Ranks* ranks) {
    const bool first = ranks == nullptr || ranks->rank() == 0;
    const std::unique_ptr<Module> model = load();
    const auto sharded = shard_over(ranks, *model);
    Opt optimizer(*model, options);
    const Outcome outcome =
        train(*model, optimizer, batch, arguments.micro_batch, arguments.steps, first);
    if (first) {
      first_rank = outcome;
    }
  };
  if (arguments.ranks == 0) {
    program(nullptr);
  } else {
    launch(static_cast<int>(arguments.ranks), [&](Ranks& ranks) { program(&ranks); });
  }
  std::printf("in eval mode: loss %.6f\n", first_rank.evaluation);
  if (!arguments.record.empty()) {
    const NoGrad no_grad;
    const std::unique_ptr<Module> untrained = load();
    untrained->eval();
    Record record;
    record.add_buffer("inputs", batch.inputs);
    record.add_buffer("labels", batch.labels);
    record.add_buffer("logits", (*untrained)(batch.inputs));
    record.add_buffer("losses", Tensor({arguments.steps}, first_rank.losses));
    record.add_buffer("evaluation", Tensor::full({}, first_rank.evaluation, DType::float64));
    save_weights(arguments.record, record);
  }
}

}  // namespace networks
