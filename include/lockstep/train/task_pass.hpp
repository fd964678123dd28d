#pragma once

// One step of a `Task` on one rank, in training or in validation.

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <map>
#include <optional>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/core/unfused.hpp"
#include "lockstep/dist/accumulate.hpp"
#include "lockstep/io/collective_io.hpp"
#include "lockstep/train/task.hpp"

namespace lockstep::detail {

/// A failure of `TaskStep::check`, which every rank is told of at the same point.
class DataFault : public Error {
 public:
  using Error::Error;
};

/// Weighted sums of metrics. They are added in the order of the micro-batches, whichever ranks ran
/// those, so they have the same bits in any layout.
struct MetricSums {
  Metrics sums{};
  double weight = 0;

  Metrics means(const lockstep::Task& task) const {
    Metrics result = sums;
    for (auto& entry : result) {
      entry.second /= weight;
    }
    if (weight > 0) {
      task.derive_metrics(result);
    }
    return result;
  }
};

class TaskPass {
 public:
  TaskPass(const lockstep::Task& task, Module& model, const Ranks& ranks, std::size_t step)
      : model_(model),
        ranks_(ranks),
        buffers_before_(copy_buffers(model)),
        step_(task.prepare(model, ranks, step)) {
    if (!step_.loss && !step_.micro_batches.empty()) {
      fail("Task::prepare gave step ", step, " micro-batches, but no loss");
    }
  }

  const std::vector<MicroBatch>& micro_batches() const { return step_.micro_batches; }
  std::size_t tokens() const { return step_.tokens; }

  /// For `accumulate` or `evaluate`.
  LossFunction loss() {
    return [this](const MicroBatch& part) {
      Metrics metrics;
      Tensor result = step_.loss(part, metrics);
      if (!metrics.empty()) {
        measured_[context().micro_batch] = std::move(metrics);
      }
      return result;
    };
  }

  /// What the step's check throws on this rank, if anything. It is run only once, after the passes.
  std::exception_ptr fault() {
    try {
      if (step_.check && !std::exchange(checked_, true)) {
        step_.check();
      }
    } catch (const Error&) {
      fault_ = std::current_exception();
    }
    return fault_;
  }

  /// Every rank calls it after the forward and backward passes. It throws `DataFault` on all if the
  /// step's check fails on any. Otherwise it adds the step to `sums`, and returns whether each of
  /// `wishes` is true on any rank. Without metrics, that takes one collective.
  std::array<bool, 2> finish(MetricSums& sums, std::array<bool, 2> wishes, Where where) {
    const std::exception_ptr cause = fault();
    const auto [first, second, failed, measured] = any_rank(
        ranks_, std::array{wishes[0], wishes[1], cause != nullptr, !measured_.empty()}, where);
    if (failed) {
      for (const auto& [buffer, before] : buffers_before_) {
        *buffer = before;
      }
      throw_on_all(cause);
    }
    if (measured) {
      share_metrics(where);
    }
    for (const auto& [index, metrics] : measured_) {
      for (const auto& [name, mean] : metrics) {
        sums.sums[name] += unfused(mean * step_.micro_batches[index].weight);
      }
    }
    for (const auto& [name, value] : step_.metrics) {
      sums.sums[name] += unfused(value * weight());
    }
    sums.weight += weight();
    return {first, second};
  }

  /// The metrics of a step of training, which `finish` has added to `sums` alone.
  Metrics metrics(const MetricSums& sums, const lockstep::Task& task) const {
    Metrics all = step_.metrics;  // They hold even if the step has no micro-batch.
    all.merge(sums.means(task));
    return all;
  }

  double weight() const {
    double total = 0;
    for (const MicroBatch& part : step_.micro_batches) {
      total += part.weight;
    }
    return total;
  }

 private:
  using Buffers = std::vector<std::pair<Tensor*, Tensor>>;

  /// To restore them, such as BatchNorm's running statistics, if the step is undone.
  static Buffers copy_buffers(Module& model) {
    Buffers copies;
    for (const Named<Module*>& module : named_modules(model)) {
      for (Named<Tensor>& buffer : ModuleAccess::own_buffers(*module.value)) {
        copies.emplace_back(&buffer.value, buffer.value.copy());
      }
    }
    return copies;
  }

  [[noreturn]] void throw_on_all(const std::exception_ptr& fault) const {
    const std::optional<std::string> cause =
        CollectiveIo(model_, "reporting a fault in the data").attempt([&] {
          if (fault) {
            std::rethrow_exception(fault);
          }
        });
    throw DataFault(cause.value_or("another rank could not read the data"));
  }

  /// The names travel too, since a rank that was idle, or is not the last stage, has seen none.
  /// Tensor-parallel ranks report the same micro-batch, which is then kept once.
  void share_metrics(Where where) {
    std::string mine;
    for (const auto& [index, metrics] : measured_) {
      for (const auto& [name, mean] : metrics) {
        mine += std::to_string(index) + ' ' + std::to_string(std::bit_cast<std::uint64_t>(mean)) +
                ' ' + std::to_string(name.size()) + ' ' + name;
      }
    }
    std::string all;
    for (const std::string& text : ranks_.group().gather_control(mine, "the metrics", where)) {
      all += text;
    }
    ranks_.group().broadcast_control(all, 0, "the metrics", where);

    std::istringstream words(all);
    std::size_t index = 0;
    std::uint64_t bits = 0;
    for (std::size_t length = 0; words >> index >> bits >> length;) {
      std::string name(length, ' ');
      words.ignore().read(name.data(), static_cast<std::streamsize>(length));
      measured_[index][name] = std::bit_cast<double>(bits);
    }
  }

  Module& model_;
  const Ranks& ranks_;
  Buffers buffers_before_;
  TaskStep step_;
  bool checked_ = false;
  std::exception_ptr fault_;
  std::map<std::size_t, Metrics> measured_;  // By the micro-batch's index.
};

}  // namespace lockstep::detail
