#pragma once

// Cutting linear layers into slices, for tensor parallelism. Each slice is a layer of its own, with
// parameters of its own, inside the one that it came from. Every rank has all of them in its tree
// of modules, and only those that it uses ever take memory.

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/nn/layers.hpp"
#include "lockstep/nn/tensor_parallel.hpp"

namespace lockstep {
namespace detail {

/// The parameter that holds the elements `place` of `whole`, and reads them when it needs them.
Parameter slice_parameter(const Parameter& whole, Shape shape, const SliceOf& place);

/// Slice `index` of `count` along `dim`. If that dimension joins several `blocks`, such as queries,
/// keys and values, the slice has its part of each.
Parameter slice_parameter(const Parameter& whole, std::size_t dim, std::size_t index,
                          std::size_t count, const SliceRanks& ranks, std::size_t blocks = 1);

std::string slice_name(std::size_t index);

/// "mlp.up.weight" for "mlp.up.slice_1.weight".
std::string name_of_whole(std::string name, const SliceOf& slice);

/// The fewest slices that a model with a parameter of this name can have.
std::size_t slices_named(std::string_view name);

}  // namespace detail

/// The slices of a linear layer. Splitting takes the layer's parameters from it, so load a file
/// into it before, and afterwards call it, or its slices, only within `TensorParallel::sum`.
/// `save_weights` joins them again.
class LinearSlices {
 public:
  /// One slice: the layer itself.
  explicit LinearSlices(Linear& layer) : slices_{&layer} {}

  /// Each slice reads all the inputs and gives some of the outputs, or some of each of `blocks`
  /// equal runs of them.
  void split_by_column(const TensorParallel& parallel, std::size_t blocks = 1);

  /// Each slice reads some of the inputs, and gives a term of every output. The first has the bias.
  void split_by_row(const TensorParallel& parallel) { split(parallel, false, 1); }

  Linear& operator[](std::size_t slice) const { return *slices_.at(slice); }

 private:
  void split(const TensorParallel& parallel, bool by_column, std::size_t blocks);

  std::vector<Linear*> slices_;
};

/// How a module that starts and ends with linear layers is cut into slices. Between those layers,
/// it must treat each hidden unit, or each head, apart from the others, so a module that mixes
/// them, as a norm over all heads does, can have no rule. Each slice sees only its own, so take
/// their number from the tensor's shape. A dropout, activation or sum after `by_row` is an error.
struct SplitRule {
  std::vector<std::string> by_column{};  ///< The layers that read its input. None leaves it whole.
  std::string by_row{};                  ///< The layer whose output it returns as it is.
  /// How many equal outputs each `by_column` layer joins, such as 3 for queries, keys and values.
  std::size_t blocks = 1;
  /// For attention, the key-value heads. A number of slices that would cut one is refused.
  std::size_t heads = 0;
};

namespace detail {

/// Has each call of `module` run its forward pass once for each slice, and add the results. The
/// call fails unless each result is the output of `rule.by_row`.
void split_module(Module& module, const SplitRule& rule, const TensorParallel& parallel);

}  // namespace detail

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/nn/split_layers.ipp"
#endif
