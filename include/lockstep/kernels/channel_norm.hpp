#pragma once

// BatchNorm and GroupNorm of [batch, channels, size]. Both give each of some sets of planes mean 0
// and variance 1, then scale and shift by channel. BatchNorm's set is one channel of every sample,
// and GroupNorm's is some channels of one sample. A task has whole sets.

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "lockstep/core/pool.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/core/storage.hpp"
#include "lockstep/core/unfused.hpp"
#include "lockstep/kernels/matrix.hpp"
#include "lockstep/kernels/short_vector.hpp"

namespace lockstep::detail {

/// The sums of a and of a * b over a plane.
struct PlaneSums {
  double plain = 0;
  double weighted = 0;
};

/// Adds the sums for a = left - left_shift and b = right - right_shift. Short blocks are totalled
/// in double, so the error stays small.
template <class T>
void add_plane_sums(std::size_t size, const T* left, T left_shift, const T* right, T right_shift,
                    PlaneSums& sums) {
  using V = ShortVector<T>;
  std::size_t at = 0;
  while (at + V::size <= size) {
    typename V::Type plain{};
    typename V::Type weighted{};
    for (const std::size_t end = std::min(size, at + 256); at + V::size <= end; at += V::size) {
      const auto a = V::read(left + at) - left_shift;
      plain += a;
      weighted += unfused(a * (V::read(right + at) - right_shift));
    }
    double block_plain = 0;
    double block_weighted = 0;
    for (std::size_t lane = 0; lane < V::size; ++lane) {
      block_plain += plain[lane];
      block_weighted += weighted[lane];
    }
    sums.plain += block_plain;
    sums.weighted += block_weighted;
  }
  for (; at < size; ++at) {
    const T a = left[at] - left_shift;
    sums.plain += a;
    sums.weighted += unfused(a * (right[at] - right_shift));
  }
}

/// out = (x - mean) * gain + shift, plus other * factor unless `other` is null.
template <class T>
struct PlaneMap {
  T mean;
  T gain;
  T shift;
  T factor = 0;

  void apply(std::size_t size, const T* x, const T* other, T* out) const {
    using V = ShortVector<T>;
    const PlaneMap map = *this;  // No store can alias a local copy.
    std::size_t at = 0;
    for (; at + V::size <= size; at += V::size) {
      const auto y = unfused((V::read(x + at) - map.mean) * map.gain) + map.shift;
      V::write(out + at, other != nullptr ? y + unfused(V::read(other + at) * map.factor) : y);
    }
    for (; at < size; ++at) {
      const T y = unfused((x[at] - map.mean) * map.gain) + map.shift;
      out[at] = other != nullptr ? y + unfused(other[at] * map.factor) : y;
    }
  }
};

struct ChannelNorm {
  std::size_t batch = 0;
  std::size_t channels = 0;
  std::size_t size = 0;
  std::size_t groups = 0;  ///< 0 for BatchNorm.
  double epsilon = 0;
  bool measured = true;  ///< False if the means and variances are given, as in eval mode.

  std::size_t sets() const { return groups == 0 ? channels : batch * groups; }
  std::size_t planes() const { return groups == 0 ? batch : channels / groups; }
  /// The elements of one set.
  double count() const { return static_cast<double>(planes() * size); }

  /// `means` and `variances` have an entry for each set. `weight` and `bias` may be null.
  template <class T>
  void forward(const T* x, const T* weight, const T* bias, T* means, T* variances, T* out) const {
    for_each_set([&](std::size_t set) {
      if (measured) {
        measure(set, x, means[set], variances[set]);
      }
      const double gain = 1 / std::sqrt(variances[set] + epsilon);
      for_each_plane(set, [&](std::size_t first, std::size_t channel) {
        const PlaneMap<T> map{means[set], static_cast<T>(gain * entry(weight, channel)),
                              bias != nullptr ? bias[channel] : 0};
        map.apply(size, x + first, nullptr, out + first);
      });
    });
  }

  /// With n the normalised input and g = dy * weight, dx = gain * (g - mean(g) - n * mean(g * n)).
  /// `dx` is overwritten unless it is null, and may be `dy`.
  template <class T>
  void backward(const T* x, const T* weight, const T* means, const T* variances, const T* dy, T* dx,
                GradientOut<T> weight_grad, GradientOut<T> bias_grad) const {
    // The sums of dy and dy * n by channel. GroupNorm's sets share channels, so each sample has a
    // row.
    const std::size_t rows = groups == 0 ? 1 : batch;
    const Scratch<PlaneSums> scratch(rows * channels);
    for_each_set([&](std::size_t set) {
      PlaneSums* const sums = scratch.data() + (groups == 0 ? 0 : set / groups * channels);
      const Range own = channels_of(set);
      std::fill(sums + own.begin, sums + own.end, PlaneSums{});
      for_each_plane(set, [&](std::size_t first, std::size_t channel) {
        add_plane_sums<T>(size, dy + first, 0, x + first, means[set], sums[channel]);
      });
      const double gain = 1 / std::sqrt(variances[set] + epsilon);
      double shift = 0;
      double tilt = 0;
      for (std::size_t channel = own.begin; channel < own.end; ++channel) {
        sums[channel].weighted *= gain;
        shift -= measured ? unfused(sums[channel].plain * entry(weight, channel) / count()) : 0;
        tilt -= measured ? unfused(sums[channel].weighted * entry(weight, channel) / count()) : 0;
      }
      if (dx != nullptr) {
        for_each_plane(set, [&](std::size_t first, std::size_t channel) {
          const PlaneMap<T> map{means[set], static_cast<T>(tilt * gain * gain),
                                static_cast<T>(shift * gain),
                                static_cast<T>(gain * entry(weight, channel))};
          map.apply(size, x + first, dy + first, dx + first);
        });
      }
    });
    add_rows(rows, scratch.data(), &PlaneSums::weighted, weight_grad);
    add_rows(rows, scratch.data(), &PlaneSums::plain, bias_grad);
  }

 private:
  template <class T>
  static double entry(const T* weight, std::size_t channel) {
    return weight != nullptr ? weight[channel] : 1;
  }

  Range channels_of(std::size_t set) const {
    return groups == 0 ? Range{set, set + 1}
                       : Range{set % groups * planes(), (set % groups + 1) * planes()};
  }

  void for_each_set(FunctionRef<std::size_t> visit) const {
    parallel_ranges("channel norm", sets(), planes() * (4 * size + 32), [&](Range mine) {
      for (std::size_t set = mine.begin; set < mine.end; ++set) {
        visit(set);
      }
    });
  }

  /// Calls `visit(first, channel)` with the first element of each plane of a set.
  template <class Visit>
  void for_each_plane(std::size_t set, Visit visit) const {
    const std::size_t count = planes();
    const std::size_t channel = channels_of(set).begin;
    for (std::size_t index = 0; index < count; ++index) {
      groups == 0 ? visit((index * channels + set) * size, channel)
                  : visit((set * count + index) * size, channel + index);
    }
  }

  /// Measures around 0, and then around that first mean, which keeps the digits of a variance that
  /// is small beside the mean.
  template <class T>
  void measure(std::size_t set, const T* x, T& mean, T& variance) const {
    mean = 0;
    for (int pass = 0; pass < 2; ++pass) {
      PlaneSums sums;
      for_each_plane(set, [&](std::size_t first, std::size_t /*channel*/) {
        add_plane_sums(size, x + first, mean, x + first, mean, sums);
      });
      const double offset = unfused(sums.plain / count());
      mean = static_cast<T>(mean + offset);
      variance = static_cast<T>(
          std::max(unfused(sums.weighted / count()) - unfused(offset * offset), 0.0));
    }
  }

  template <class T>
  void add_rows(std::size_t rows, const PlaneSums* sums, double PlaneSums::*member,
                GradientOut<T> to) const {
    parallel_ranges("channel norm", to.wanted() ? channels : 0, 4 * rows, [&](Range mine) {
      for (std::size_t channel = mine.begin; channel < mine.end; ++channel) {
        double total = 0;
        for (std::size_t row = 0; row < rows; ++row) {
          total += sums[row * channels + channel].*member;
        }
        to.data[channel] = (to.accumulate ? to.data[channel] : 0) + static_cast<T>(total);
      }
    });
  }
};

}  // namespace lockstep::detail
