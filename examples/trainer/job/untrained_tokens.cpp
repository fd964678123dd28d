#include "trainer/job/untrained_tokens.hpp"

#include <algorithm>
#include <cstddef>
#include <set>

#include "lockstep/nn/adapters.hpp"

namespace lockstep::trainer {

namespace {

/// A row is untrained if it is this near another row, or zero, as a share of the rows' RMS length.
/// For <|im_end|> that share is 0.015 and 0.06 in SmolLM2's base models of 135M and 360M, and 0.13
/// or more in their Instruct models.
constexpr double untrained_distance = 0.09;

/// Those of `ids` whose rows of `table` are untrained. It reads the table a window at a time.
std::vector<std::int32_t> untrained_rows(const Parameter& table,
                                         const std::vector<std::int32_t>& ids) {
  if (ids.empty()) {
    return {};
  }
  const NoGrad no_grad;
  const std::size_t width = table.size(1);
  const Tensor chosen = copy_of_rows(table, ids);
  const std::vector<double> lengths = sum(chosen * chosen, 1).to_vector();  // All are squared.
  std::vector<double> nearest = lengths;
  double total = 0;
  for_each_window({0, table.size(0)}, ceil_div(std::size_t{1} << 18U, width), [&](Range window) {
    const Tensor rows = Tensor::empty({window.size(), width}, table.dtype());
    state_of(table).source.fill({window.begin * width, window.end * width}, table.dtype(),
                                Access::bytes(rows));
    const std::vector<double> others = sum(rows * rows, 1).to_vector();
    const std::vector<double> products = linear(rows, chosen).to_vector();
    for (std::size_t row = 0; row < others.size(); ++row) {
      total += others[row];
      for (std::size_t index = 0; index < ids.size(); ++index) {
        if (window.begin + row != static_cast<std::size_t>(ids[index])) {
          const double product = products[row * ids.size() + index];
          nearest[index] = std::min(nearest[index], lengths[index] + others[row] - 2 * product);
        }
      }
    }
  });
  const double limit =
      untrained_distance * untrained_distance * total / static_cast<double>(table.size(0));
  std::vector<std::int32_t> untrained;
  for (std::size_t index = 0; index < ids.size(); ++index) {
    if (nearest[index] < limit) {
      untrained.push_back(ids[index]);
    }
  }
  return untrained;
}

}  // namespace

std::vector<std::int32_t> untrained_tokens(Module& model, const Tokenizer& tokenizer,
                                           const Examples& examples,
                                           const std::vector<std::int32_t>& ends) {
  const HasTokenLayers::Layers layers = token_layers_of(model);
  if (AdapterAccess::setup(layers.head)) {
    return {};  // The head's own adapter can tell the rows apart.
  }
  std::set<std::int32_t> taught;
  for (std::size_t index = 0; index < examples.size(); ++index) {
    const Example example = examples[index];
    for (std::size_t place = 0; place < example.ids.size(); ++place) {
      if (example.trained[place] != 0) {
        taught.insert(example.ids[place]);
      }
    }
  }
  std::erase_if(taught, [&](std::int32_t id) { return !tokenizer.is_added(id); });
  std::set<std::int32_t> untrained;
  const std::vector<std::int32_t>& own = tokenizer.end_tokens();
  for (const std::int32_t end : ends) {
    if (taught.contains(end) && std::find(own.begin(), own.end(), end) == own.end()) {
      untrained.insert(taught.extract(end));
    }
  }
  const auto add_from = [&](const Parameter& table) {
    for (const std::int32_t id : untrained_rows(table, {taught.begin(), taught.end()})) {
      untrained.insert(taught.extract(id));
    }
  };
  add_from(layers.head.weight);
  if (!layers.head.weight.is(layers.embedding.weight)) {
    add_from(layers.embedding.weight);
  }
  return {untrained.begin(), untrained.end()};
}

}  // namespace lockstep::trainer
