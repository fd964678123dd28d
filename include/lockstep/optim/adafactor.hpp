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
#include <vector>

#include "lockstep/optim/plain.hpp"

namespace lockstep {
namespace detail {

/// Many sums of non-negative terms, each in fixed point. Every term is shown twice: to `measure`,
/// which finds the scale, and after `settle` to `add`.
class FixedPointSums {
 public:
  FixedPointSums(std::size_t sums, std::size_t most_terms)
      : words_(sums), scales_(sums), headroom_(static_cast<int>(std::bit_width(most_terms))) {}

  /// Non-negative doubles order as their bits do.
  void measure(std::size_t sum, double term) {
    words_[sum] = std::max(words_[sum], std::bit_cast<std::int64_t>(term));
  }

  template <class T>
  void settle(Update<T>& update) {
    update.max_across(words_);
    for (std::size_t sum = 0; sum < words_.size(); ++sum) {
      const double largest = std::bit_cast<double>(std::exchange(words_[sum], 0));
      const int exponent = std::clamp(std::ilogb(std::max(largest, 0x1p-900)), -900, 1024);
      scales_[sum] = std::ldexp(1.0, 61 - headroom_ - exponent);
    }
  }

  void add(std::size_t sum, double term) {
    const double scaled = term * scales_[sum];
    words_[sum] += scaled < 0x1p62 ? static_cast<std::int64_t>(scaled) : 0;
  }

  template <class T>
  void finish(Update<T>& update) {
    update.sum_across(words_);
  }

  double value(std::size_t sum) const { return static_cast<double>(words_[sum]) / scales_[sum]; }

 private:
  std::vector<std::int64_t> words_;
  std::vector<double> scales_;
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

    Options over(const Options& first) const {
      return {lr.value_or(first.lr),    beta2_decay.value_or(first.beta2_decay),
              eps1 ? eps1 : first.eps1, eps2.value_or(first.eps2),
              d.value_or(first.d),      weight_decay.value_or(first.weight_decay)};
    }
  };

  static std::vector<Setting> settings(const Options& options) {
    using Limits = std::numeric_limits<double>;
    return {{"beta2_decay", options.beta2_decay, Limits::lowest(), Limits::min()},
            {"eps1", options.eps1.value_or(Limits::epsilon())},
            {"eps2", options.eps2},
            {"d", options.d, 1},
            {"weight_decay", options.weight_decay}};
  }

  static bool factored(const Shape& shape) { return shape.size() > 1 && element_count(shape) > 0; }
  static std::size_t granule(const Shape& shape) { return factored(shape) ? shape.back() : 1; }

  static std::vector<Slot> slots(const Options& /*options*/, const Shape& shape, DType dtype) {
    if (!factored(shape)) {
      return {{"variance", dtype}};
    }
    return {{"row_variance", dtype, shape.back()},
            {"column_variance", dtype, 1, element_count(shape) / shape[shape.size() - 2]}};
  }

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
          intake_(static_cast<T>(std::pow(step_, options.beta2_decay))),
          eps1_(static_cast<T>(options.eps1.value_or(std::numeric_limits<T>::epsilon()))) {}

    void run() {
      if (factored_) {
        update_factors();
      }
      ExactSum weight_squares;
      ExactSum direction_squares;
      update_.scan([&](const Window<T>& window) {
        if (!factored_) {
          const auto blend = [intake = intake_](Vec<T>& variance, Vec<T>& grad) {
            variance += intake * (grad * grad - variance);
          };
          each(window.range.size(), blend, window.state(0), window.grads.data());
        }
        weight_squares.add_squares(window.weights.data(), window.range.size());
        direction_squares.add_squares(direction(window), window.range.size());
      });
      const double size = std::max(options_.eps2, root_mean(weight_squares)) *
                          std::min(options_.lr, 1 / std::sqrt(step_));
      const double damping = std::max(1.0, root_mean(direction_squares) / options_.d);
      const auto move = [kept = static_cast<T>(1 - options_.lr * options_.weight_decay),
                         rate = static_cast<T>(size / damping)](Vec<T>& weight, Vec<T>& along) {
        weight = kept * weight - rate * along;
      };
      update_.each([&](const Window<T>& window) {
        each(window.range.size(), move, window.weights.data(), direction(window));
      });
    }

   private:
    /// Calls `visit(matrix, row within the window)`. More than two dimensions make a stack of them.
    template <class Visit>
    void each_row(const Window<T>& window, const Visit& visit) const {
      for (std::size_t row = 0; row < window.range.size() / columns_; ++row) {
        visit((window.range.begin / columns_ + row) / rows_, row);
      }
    }

    void update_factors() {
      const std::span<T> column_variance = update_.shared(1);
      const std::size_t matrices = column_variance.size() / columns_;
      // A sum for each column, and then one of each matrix's row variances.
      FixedPointSums sums(column_variance.size() + matrices, rows_);
      const auto show = [&](const Window<T>& window, const auto& take) {
        each_row(window, [&](std::size_t matrix, std::size_t row) {
          for (std::size_t column = 0; column < columns_; ++column) {
            const double grad = window.grads[row * columns_ + column];
            take(matrix * columns_ + column, grad * grad);
          }
          take(column_variance.size() + matrix, window.state(0)[row]);
        });
      };
      update_.scan([&](const Window<T>& window) {
        each_row(window, [&](std::size_t /*matrix*/, std::size_t row) {
          Vec<T> squares{};
          along_row<T>(columns_, [&](auto at) {
            const Vec<T> grad = at.read(&window.grads[row * columns_]);
            squares += grad * grad;
          });
          T& variance = window.state(0)[row];
          variance += intake_ * (sum_lanes(squares) / static_cast<T>(columns_) - variance);
        });
        show(window, [&](std::size_t sum, double term) { sums.measure(sum, term); });
      });
      sums.settle(update_);
      update_.scan([&](const Window<T>& window) {
        show(window, [&](std::size_t sum, double term) { sums.add(sum, term); });
      });
      sums.finish(update_);
      const auto mean = [&](std::size_t sum) {
        return static_cast<T>(sums.value(sum) / static_cast<double>(rows_));
      };
      for (std::size_t column = 0; column < column_variance.size(); ++column) {
        column_variance[column] += intake_ * (mean(column) - column_variance[column]);
      }
      for (std::size_t matrix = 0; matrix < matrices; ++matrix) {
        row_means_.push_back(std::max(mean(column_variance.size() + matrix), eps1_));
      }
    }

    /// The gradient over the root of its estimated variance, valid until the next call.
    const T* direction(const Window<T>& window) {
      direction_.resize(std::max(direction_.size(), window.range.size()));
      const auto divide = [&](std::size_t at, std::size_t count, const T* variances, T factor) {
        const auto body = [factor, least = eps1_ * eps1_](Vec<T>& out, Vec<T>& grad,
                                                          Vec<T>& variance) {
          out = grad / sqrt(max(variance * factor, splat(least)));
        };
        each(count, body, write_only(&direction_[at]), &window.grads[at], variances);
      };
      if (factored_) {
        each_row(window, [&](std::size_t matrix, std::size_t row) {
          divide(row * columns_, columns_, window.state(1) + matrix * columns_,
                 window.state(0)[row] / row_means_[matrix]);
        });
      } else {
        divide(0, window.range.size(), window.state(0), 1);
      }
      return direction_.data();
    }

    double root_mean(ExactSum& squares) {
      update_.sum_across(squares.words());
      return std::sqrt(squares.value() / static_cast<double>(element_count(update_.shape())));
    }

    const Options& options_;
    Update<T>& update_;
    bool factored_;
    std::size_t columns_;
    std::size_t rows_;
    double step_;
    T intake_;
    T eps1_;
    std::vector<T> row_means_;
    std::vector<T> direction_;
  };
};

}  // namespace detail

/// Adafactor, as in torch.optim. Its state for a matrix is one number a row and one a column.
using Adafactor = PlainOptimizer<detail::AdafactorRule>;

}  // namespace lockstep
