#pragma once

// What the benchmarks share. A machine's speed drifts, so rivals take turns, and only medians and
// ratios from one run are compared.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <functional>
#include <vector>

#include "lockstep/core/simd.hpp"

namespace benchmark {

template <class Work>
double seconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

struct Summary {
  double median = 0;
  double spread = 0;  ///< The interquartile range, as a share of the median.
};

inline Summary summarize(std::vector<double> samples) {
  std::sort(samples.begin(), samples.end());
  const auto quantile = [&](double share) {
    const double place = share * static_cast<double>(samples.size() - 1);
    const auto below = static_cast<std::size_t>(place);
    return std::lerp(samples[below], samples[std::min(below + 1, samples.size() - 1)],
                     place - std::floor(place));
  };
  return {quantile(0.5), (quantile(0.75) - quantile(0.25)) / quantile(0.5)};
}

inline double geometric_mean(const std::vector<double>& values) {
  double total = 0;
  for (const double value : values) {
    total += std::log(value);
  }
  return std::exp(total / static_cast<double>(values.size()));
}

/// The seconds that each of `rivals` takes. Each round starts with a different one.
inline std::vector<Summary> time_in_turns(const std::vector<std::function<void()>>& rivals,
                                          std::size_t rounds) {
  std::vector<std::vector<double>> samples(rivals.size());
  for (std::size_t round = 0; round < rounds; ++round) {
    for (std::size_t turn = 0; turn < rivals.size(); ++turn) {
      const std::size_t rival = (round + turn) % rivals.size();
      samples[rival].push_back(seconds_of(rivals[rival]));
    }
  }
  std::vector<Summary> summaries(rivals.size());
  std::transform(samples.begin(), samples.end(), summaries.begin(), summarize);
  return summaries;
}

/// One core's float32 operations a second when it does nothing but independent multiply-adds. It
/// must be compiled for this CPU, and with contraction on.
inline double measure_peak_flops() {
#if defined(__AVX512F__)
  constexpr std::size_t lanes = 16;
#elif defined(__AVX__)
  constexpr std::size_t lanes = 8;
#else
  constexpr std::size_t lanes = 4;
#endif
  using Floats = lockstep::detail::VectorOf<float, lanes>::Type;
  constexpr std::size_t chains = 12;  // Enough to hide the latency, and few enough for registers.
  constexpr std::size_t steps = 2'000'000;
  volatile float opaque = 0.5F;  // Keeps the compiler from working the answer out, or dropping it.
  const auto run = [&] {
    const Floats growth = Floats{} + opaque * 1e-6F;
    Floats values[chains];
#pragma GCC unroll 12
    for (std::size_t chain = 0; chain < chains; ++chain) {
      values[chain] = Floats{} + opaque;
    }
    for (std::size_t step = 0; step < steps; ++step) {
#pragma GCC unroll 12
      for (std::size_t chain = 0; chain < chains; ++chain) {
        values[chain] = values[chain] * growth + values[chain];
      }
    }
    Floats total{};
#pragma GCC unroll 12
    for (std::size_t chain = 0; chain < chains; ++chain) {
      total += values[chain];
    }
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      opaque = std::min(float{total[lane]}, 0.5F);
    }
  };
  double best = seconds_of(run);
  for (int repeat = 0; repeat < 20; ++repeat) {
    best = std::min(best, seconds_of(run));
  }
  return 2.0 * lanes * chains * steps / best;
}

}  // namespace benchmark
