#pragma once

// Adafactor keeps, for a matrix, only the means of its squared gradient along rows and columns.
// Shards are whole rows, so a row's mean is local. Column means and the two root-mean-square terms
// cross shards, and are added as integers, which no cut between shards can change.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "lockstep/core/pool.hpp"
#include "lockstep/kernels/math.hpp"
#include "lockstep/optim/plain.hpp"

namespace lockstep {
namespace detail {

/// Many sums of non-negative terms, each in fixed point. It takes two passes over the terms: the
/// first finds the scale, and the second, after `settle`, adds them. Each thread has words of its
/// own.
class FixedPointSums {
 public:
  FixedPointSums(std::size_t sums, std::size_t most_terms)
      : words_(num_threads()),
        sums_(sums),
        headroom_(static_cast<int>(std::bit_width(most_terms))) {}

  /// Passes the squares of `count` values to the sums from `first` on.
  template <class T>
  void show_squares(std::size_t thread, std::size_t first, const T* values, std::size_t count) {
    kernels<T>().tally_squares(count, values, scales_.empty() ? nullptr : &scales_[first],
                               &words(thread)[first]);
  }

  void show(std::size_t thread, std::size_t sum, double term);

  template <class T>
  void settle(Update<T>& update) {
    update.max_across(gathered());
    scales_.reserve(sums_);
    for (std::int64_t& word : words(0)) {
      const double largest = std::bit_cast<double>(std::exchange(word, 0));
      const int exponent = std::isfinite(largest) ? std::ilogb(std::max(largest, 0x1p-900)) : 1024;
      scales_.push_back(std::ldexp(1.0, 61 - headroom_ - exponent));
    }
  }

  template <class T>
  void finish(Update<T>& update) {
    update.sum_across(gathered());
  }

  double value(std::size_t sum) const { return static_cast<double>(words_[0][sum]) / scales_[sum]; }

 private:
  std::vector<std::int64_t>& words(std::size_t thread);

  /// Moves the other threads' words into the first's.
  std::vector<std::int64_t>& gathered();

  std::vector<std::vector<std::int64_t>> words_;
  std::vector<double> scales_;
  std::size_t sums_;
  int headroom_;
};

struct AdafactorRule {
  static constexpr std::string_view name = "Adafactor";

  struct Options {
    double lr = 1e-2;
    double beta2_decay = -0.8;
    std::optional<double> eps1 = std::nullopt;  ///< By default, the dtype's epsilon.
    double eps2 = 1e-3;
    double d = 1;
    double weight_decay = 0;
  };

  struct GroupOptions {
    std::optional<double> lr{};
    std::optional<double> beta2_decay{};
    std::optional<double> eps1{};
    std::optional<double> eps2{};
    std::optional<double> d{};
    std::optional<double> weight_decay{};

    Options over(const Options& first) const;
  };

  static std::vector<Setting> settings(const Options& options);

  static bool factored(const Shape& shape) { return shape.size() > 1 && element_count(shape) > 0; }
  static std::size_t granule(const Shape& shape) { return factored(shape) ? shape.back() : 1; }

  static std::vector<Slot> slots(const Options& /*options*/, const Shape& shape, DType dtype);

  template <class T>
  static void update(const Options& options, Update<T>& update) {
    if (element_count(update.shape()) > 0) {
      Step<T>(options, update).run();
    }
  }

 private:
  template <class T>
  class Step {
   public:
    Step(const Options& options, Update<T>& update)
        : options_(options),
          update_(update),
          factored_(factored(update.shape())),
          columns_(granule(update.shape())),
          rows_(factored_ ? update.shape()[update.shape().size() - 2] : 1),
          step_(static_cast<double>(update.step())),
          one_minus_beta2_(static_cast<T>(portable::pow(step_, options.beta2_decay))),
          eps1_(static_cast<T>(options.eps1.value_or(std::numeric_limits<T>::epsilon()))) {}

    void run() {
      if (factored_ && !dry_run()) {  // It takes no memory that the passes below do not.
        update_factors();
      }
      update_.scan_in_parallel([&](const Window<T>& window) {
        const std::size_t count = window.range.size();
        if (!factored_) {
          kernels<T>().blend_squares(count, one_minus_beta2_, window.grads.data(), window.state(0));
        }
        PerThread& mine = threads_[window.thread];
        mine.weight_squares.add_squares(window.weights.data(), count);
        mine.direction_squares.add_squares(direction(window), count);
      });
      const double size = std::max(options_.eps2, root_mean(&PerThread::weight_squares)) *
                          std::min(options_.lr, 1 / std::sqrt(step_));
      const double damping = std::max(1.0, root_mean(&PerThread::direction_squares) / options_.d);
      const auto kept = static_cast<T>(1 - unfused(options_.lr * options_.weight_decay));
      const auto rate = static_cast<T>(size / damping);
      update_.each_in_parallel([&](const Window<T>& window) {
        kernels<T>().descend(window.range.size(), kept, rate, direction(window),
                             window.weights.data());
      });
    }

   private:
    struct PerThread {
      ExactSum weight_squares;
      ExactSum direction_squares;
      std::vector<T> direction;
    };

    /// Calls `visit(matrix, row within the window)`. More than two dimensions make a stack of them.
    template <class Visit>
    void each_row(const Window<T>& window, const Visit& visit) const {
      for (std::size_t row = 0; row < window.range.size() / columns_; ++row) {
        visit((window.range.begin / columns_ + row) / rows_, row);
      }
    }

    void blend(T& average, T latest) const {
      average += unfused(one_minus_beta2_ * (unfused(latest) - average));
    }

    void update_factors() {
      const std::span<T> column_variance = update_.shared(1);
      const std::size_t matrices = column_variance.size() / columns_;
      // A sum for each column, and then one of each matrix's row variances.
      FixedPointSums sums(column_variance.size() + matrices, rows_);
      const auto show = [&](const Window<T>& window) {
        each_row(window, [&](std::size_t matrix, std::size_t row) {
          sums.show_squares(window.thread, matrix * columns_, &window.grads[row * columns_],
                            columns_);
          sums.show(window.thread, column_variance.size() + matrix, window.state(0)[row]);
        });
      };
      update_.scan_in_parallel([&](const Window<T>& window) {
        each_row(window, [&](std::size_t /*matrix*/, std::size_t row) {
          const T* const grads = &window.grads[row * columns_];
          blend(window.state(0)[row],
                kernels<T>().dot(columns_, grads, grads) / static_cast<T>(columns_));
        });
        show(window);
      });
      sums.settle(update_);
      update_.scan_in_parallel(show);
      sums.finish(update_);
      const auto mean = [&](std::size_t sum) {
        return static_cast<T>(sums.value(sum) / static_cast<double>(rows_));
      };
      for (std::size_t column = 0; column < column_variance.size(); ++column) {
        blend(column_variance[column], mean(column));
      }
      for (std::size_t matrix = 0; matrix < matrices; ++matrix) {
        row_means_.push_back(std::max(mean(column_variance.size() + matrix), eps1_));
      }
    }

    /// The gradient over the root of its estimated variance, valid until the thread's next call.
    const T* direction(const Window<T>& window) {
      std::vector<T>& result = threads_[window.thread].direction;
      result.resize(std::max(result.size(), window.range.size()));
      const auto divide = [&](std::size_t at, std::size_t count, const T* variances, T factor) {
        kernels<T>().divide_by_root(count, &window.grads[at], variances, factor, eps1_ * eps1_,
                                    &result[at]);
      };
      if (factored_) {
        each_row(window, [&](std::size_t matrix, std::size_t row) {
          divide(row * columns_, columns_, window.state(1) + matrix * columns_,
                 window.state(0)[row] / row_means_[matrix]);
        });
      } else {
        divide(0, window.range.size(), window.state(0), 1);
      }
      return result.data();
    }

    double root_mean(ExactSum PerThread::*part) {
      ExactSum squares;
      for (const PerThread& thread : threads_) {
        squares.add(thread.*part);
      }
      update_.sum_across(squares.words());
      return std::sqrt(squares.value() / static_cast<double>(element_count(update_.shape())));
    }

    const Options& options_;
    Update<T>& update_;
    bool factored_;
    std::size_t columns_;
    std::size_t rows_;
    double step_;
    T one_minus_beta2_;
    T eps1_;
    std::vector<T> row_means_;
    std::vector<PerThread> threads_ = std::vector<PerThread>(num_threads());
  };
};

#ifdef LOCKSTEP_COMPILED
extern template class GroupsOf<AdafactorRule>;
#endif

}  // namespace detail

/// Adafactor, as in torch.optim. Its state for a matrix is one number a row and one a column.
using Adafactor = PlainOptimizer<detail::AdafactorRule>;

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/optim/adafactor.ipp"
#endif
