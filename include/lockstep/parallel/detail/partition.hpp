#pragma once

// Which ranks hold each parameter: a pipeline stage and, for a slice, a tensor rank. Every rank
// builds the whole model, which takes no memory, and works out the same answer.

#include <cstddef>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lockstep/core/light/vector.hpp"
#include "lockstep/dist/detail/unit_spec.hpp"

namespace lockstep::detail {

/// Cuts `costs` into `count` runs, none empty, so that the largest sum is as small as it can be.
/// Among such cuts it prefers the even ones.
std::vector<Range> balanced_runs(const std::vector<double>& costs, std::size_t count);

/// A rank's pipeline stage and tensor rank. Its data-parallel peers have the same.
struct ModelRank {
  std::size_t stage = 0;
  std::size_t tensor = 0;
};

struct Holder {
  /// Those that use the parameter, in order. The first holds it, and any others borrow it.
  std::vector<std::size_t> stages;
  std::optional<std::size_t> tensor{};  ///< Unset if every tensor rank has it.

  bool used_by(ModelRank rank) const;
  bool held_by(ModelRank rank) const { return used_by(rank) && rank.stage == stages.front(); }
  bool borrowed_by(ModelRank rank) const { return used_by(rank) && !held_by(rank); }
  /// True for one place only, so that a norm or a checkpoint has the parameter once.
  bool counted_by(ModelRank rank) const;
};

class Partition {
 public:
  /// `costs` has one for each link of the model, or is empty.
  Partition(const LightVector<UnitSpec>& specs, std::size_t stages, std::size_t tensor_ranks,
            const std::vector<double>& costs = {});

  const std::vector<Parameter>& parameters() const { return parameters_; }
  const Holder& holder(const Parameter& parameter) const;
  /// By stage. Empty unless there are several.
  const std::vector<Range>& links() const { return links_; }
  /// By stage: its cost, as a share of that of the whole model on one rank.
  const std::vector<double>& shares() const { return shares_; }
  const std::vector<Parameter>& tied_head() const { return tied_head_; }
  /// The modules that have buffers, and the stage that runs each.
  const std::vector<std::pair<Module*, std::size_t>>& buffered() const { return buffered_; }

 private:
  void cut(Module* model, std::size_t stages, std::vector<double> costs);
  void place(Module& layer, std::size_t stage);

  std::vector<Parameter> parameters_;
  std::unordered_map<const ParameterState*, Holder> holders_;
  std::vector<Range> links_;
  std::vector<double> shares_;
  std::vector<Parameter> tied_head_;
  std::vector<std::pair<Module*, std::size_t>> buffered_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/parallel/detail/partition.ipp"
#endif
