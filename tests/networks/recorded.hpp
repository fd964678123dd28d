#pragma once

// The comparison with what tests/pytorch/make_layer_fixtures.py recorded.

#include <cmath>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "lockstep/io/safetensors/reader.hpp"
#include "lockstep/nn.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing {

inline const detail::SafetensorsReader& recording() {
  static const detail::SafetensorsReader reader(LOCKSTEP_TESTS_DIR
                                                "/networks/fixtures/pytorch.safetensors");
  return reader;
}

/// A recorded tensor, as `floats` unless it holds integers.
inline Tensor recorded(const std::string& name, DType floats = DType::float64) {
  const detail::StoredTensor& stored = recording().at(name);
  Tensor tensor =
      Tensor::empty(stored.shape, stored.dtype == DType::float64 ? floats : stored.dtype.value());
  recording().read(name, {0, tensor.numel()}, tensor.dtype(),
                   {detail::Access::bytes(tensor), tensor.numel() * size_of(tensor.dtype())});
  return tensor;
}

/// `parts`, end to end.
inline Tensor flat(const Tensors& parts, DType dtype) {
  Tensors vectors;
  for (const Tensor& part : parts) {
    vectors.push_back(reshape(part.dtype() == dtype ? part : part.copy(dtype), {-1}));
  }
  return concat(vectors);
}

/// The first element that is not within `tolerance * (|expected| + floor)`, or nothing.
inline std::string first_difference(const Numbers& found, const Numbers& expected, double tolerance,
                                    double floor) {
  if (found.size() != expected.size()) {
    return detail::concat(found.size(), " numbers in place of ", expected.size());
  }
  for (std::size_t at = 0; at < found.size(); ++at) {
    const double error = std::abs(found[at] - expected[at]);
    const bool close =
        std::isfinite(expected[at])
            ? error <= tolerance * (std::abs(expected[at]) + floor)
            : found[at] == expected[at] || (std::isnan(found[at]) && std::isnan(expected[at]));
    if (!close) {
      return detail::concat("number ", at, " is ", found[at], ", and ", error, " from ",
                            expected[at]);
    }
  }
  return "";
}

using Call = std::function<Tensor(const Tensors&)>;

/// Runs the case `name` in both types, after a dry run that must leave no trace.
inline void check_case(const std::string& name, Module& layer, const Call& call) {
  for (const DType dtype : {DType::float64, DType::float32}) {
    CAPTURE(name, dtype);
    layer.to(dtype);
    layer.zero_grad();
    std::string names;
    for (const Named<Parameter>& entry : layer.named_parameters()) {
      entry.value.assign(recorded(name + "/state/" + entry.name));
      names += " " + entry.name;
    }
    for (const Named<Tensor>& entry : layer.named_buffers()) {
      update_buffer(entry.value, recorded(name + "/state/" + entry.name), 0, 1);
    }
    Tensors leaves;
    while (recording().find(detail::concat(name, "/input/", leaves.size())) != nullptr) {
      const Tensor x = recorded(detail::concat(name, "/input/", leaves.size()), dtype);
      leaves.push_back(x.dtype() == dtype ? Parameter(x) : x);
    }
    if (!names.empty()) {
      Tensors constants;
      for (const Tensor& leaf : leaves) {
        constants.push_back(leaf.detach());
      }
      CHECK(footprint(layer, [&] { return sum(call(constants)); }).kept > 0);
    }
    const Tensor out = call(leaves);
    CHECK(detail::describe(out.shape()) + names == recording().metadata().at(name));
    if (out.requires_grad()) {
      Numbers upstream(out.numel());
      for (std::size_t at = 0; at < upstream.size(); ++at) {
        upstream[at] = (static_cast<double>(at * 7 % 11) - 4.5) / 4;
      }
      sum(out * doubles(out.shape(), upstream).copy(dtype)).backward();
    }
    Tensors results{out};
    for (const Parameter& parameter : layer.parameters()) {
      leaves.push_back(parameter);
    }
    for (const Tensor& leaf : leaves) {
      if (leaf.grad().defined()) {
        results.push_back(leaf.grad());
      }
    }
    for (const Named<Tensor>& entry : layer.named_buffers()) {
      results.push_back(entry.value);
    }
    // In a case of tails, small results must have their digits too.
    const std::string no_difference;
    CHECK(first_difference(flat(results, DType::float64).to_vector(),
                           recorded(name + "/expected").to_vector(),
                           dtype == DType::float64 ? 1e-11 : 1e-4,
                           name.ends_with("tails") ? 1e-33 : 1) == no_difference);
  }
}

inline void check_op(const std::string& name, const Call& call) {
  Identity nothing;
  check_case(name, nothing, call);
}

inline void check_layer(const std::string& name, Module&& layer, bool training = true) {
  layer.train(training);
  check_case(name, layer, [&](const Tensors& x) { return layer(x[0]); });
}

}  // namespace lockstep::testing
