#pragma once

// What the tutorials share: a small task to learn, and a way to state a claim that can fail.

#include <cmath>
#include <cstddef>
#include <cstdio>
#include <cstring>
#include <exception>
#include <stdexcept>
#include <string>
#include <vector>

#include "lockstep/dist/micro_batch.hpp"
#include "lockstep/nn/layers.hpp"
#include "lockstep/optim/optimizer.hpp"

namespace tutorial {

/// A stack of `hidden + 2` linear layers, from two inputs to one output.
struct Network : lockstep::Sequential {
  explicit Network(std::size_t width = 32, std::size_t hidden = 1) {
    add<lockstep::Linear>(2, width);
    add<lockstep::Tanh>();
    for (std::size_t layer = 0; layer < hidden; ++layer) {
      add<lockstep::Linear>(width, width);
      add<lockstep::Tanh>();
    }
    add<lockstep::Linear>(width, 1);
  }
};

struct Points {
  lockstep::Tensor inputs;
  lockstep::Tensor targets;
};

/// Some of a step's samples of (a, b), with the target sin(2a) + b * b. A sample depends on its
/// step and its index alone, so any rank can make any of them.
inline Points points_of(std::size_t step, const lockstep::MicroBatch& samples) {
  std::vector<float> inputs;
  std::vector<float> targets;
  for (std::size_t sample = samples.begin; sample < samples.end; ++sample) {
    const lockstep::Random random = lockstep::Random(step).fork(sample);
    const double a = 2 * random.uniform(0) - 1;
    const double b = 2 * random.uniform(1) - 1;
    inputs.insert(inputs.end(), {static_cast<float>(a), static_cast<float>(b)});
    targets.push_back(static_cast<float>(std::sin(2 * a) + b * b));
  }
  return {lockstep::Tensor({samples.size(), 2}, inputs),
          lockstep::Tensor({samples.size(), 1}, targets)};
}

/// The model's mean squared error on those samples.
inline lockstep::Tensor loss_on(lockstep::Module& model, std::size_t step,
                                const lockstep::MicroBatch& samples) {
  const Points points = points_of(step, samples);
  return mse_loss(model(points.inputs), points.targets);
}

/// All the model's weights, wherever they are held. Every rank must call it.
inline std::vector<double> weights_of(const lockstep::Module& model,
                                      lockstep::Optimizer& optimizer) {
  std::vector<double> all;
  for (const lockstep::Parameter& parameter : model.parameters()) {
    const std::vector<double> values = optimizer.weights(parameter).to_vector();
    all.insert(all.end(), values.begin(), values.end());
  }
  return all;
}

/// A hash (FNV-1a) of every bit of the weights, to compare by eye.
inline unsigned long long fingerprint(const std::vector<double>& weights) {
  std::vector<unsigned char> bytes(weights.size() * sizeof(double));
  std::memcpy(bytes.data(), weights.data(), bytes.size());
  unsigned long long hash = 0xcbf29ce484222325U;
  for (const unsigned char byte : bytes) {
    hash = (hash ^ byte) * 0x100000001b3U;
  }
  return hash;
}

/// Prints `statement` if it holds, and throws if it does not.
inline void claim(bool holds, const std::string& statement) {
  if (!holds) {
    throw std::runtime_error("this should hold, but does not: " + statement);
  }
  std::printf("checked: %s\n", statement.c_str());
}

/// Runs a lesson, and gives the exit status for `main` to return.
template <class Lesson>
int run(Lesson lesson) {
  try {
    lesson();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}

}  // namespace tutorial
