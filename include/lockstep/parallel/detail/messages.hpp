#pragma once

// How tensors, and the result of the model's call, travel between pipeline stages.

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <limits>
#include <memory>
#include <string>
#include <utility>

#include "lockstep/autograd/graph.hpp"
#include "lockstep/core/light/function.hpp"
#include "lockstep/dist/detail/channel.hpp"

namespace lockstep::detail {

/// Precedes each tensor, since only its sender knows these things.
struct TensorHeader {
  bool defined = false;
  bool needs_gradient = false;
  DType dtype = DType::float32;
  std::uint8_t dimensions = 0;
  std::uint32_t padding = 0;
  std::uint64_t site = 0;        ///< Dropout goes on counting its masks from here.
  std::uint64_t input_hash = 0;  ///< Of what the first stage gave the model.
  std::array<std::uint32_t, 8> sizes{};
};

inline std::string of_micro_batch(const char* what) {
  return context().samples.empty() ? what : concat(what, " of micro-batch ", context().micro_batch);
}

/// `values` as the start of a history. Backward ends by calling `backward`.
inline Tensor with_backward(const Tensor& values, Backward backward) {
  Tensor result = values.detach();
  const auto node = Access::node(result) = std::make_shared<Node>();
  node->version = Version::now();
  node->shape = values.shape();
  node->dtype = values.dtype();
  node->backward = std::move(backward);
  enlist(node);
  return result;
}

inline void send_tensor(Group& group, const Tensor& tensor, std::size_t to,
                        const std::string& label, std::uint64_t input_hash = 0) {
  TensorHeader header{.site = context().random.site, .input_hash = input_hash};
  if (tensor.defined()) {
    for (const std::size_t size : tensor.shape()) {
      if (header.dimensions == header.sizes.size() ||
          size > std::numeric_limits<std::uint32_t>::max()) {
        fail("a tensor between pipeline stages can have ", header.sizes.size(), " dimensions, ",
             "each under 2^32, but this one has shape ", describe(tensor.shape()));
      }
      header.sizes[header.dimensions++] = static_cast<std::uint32_t>(size);
    }
    header.defined = true;
    header.needs_gradient = tensor.requires_grad();
    header.dtype = tensor.dtype();
  }
  group.send(&header, sizeof header, DType::uint8, to, label, caller());
  if (tensor.defined()) {
    group.send(Access::bytes(tensor), tensor.numel(), tensor.dtype(), to, label, caller());
  }
}

struct Received {
  TensorHeader header{};
  Tensor tensor{};
};

/// Receives into the tensor that `place` gives, if it is set.
inline Received receive_tensor(Group& group, std::size_t from, const std::string& label,
                               const LightFunction<Tensor()>& place = nullptr) {
  TensorHeader header;
  group.receive(&header, sizeof header, DType::uint8, from, label, caller());
  if (!header.defined) {
    return {header};
  }
  const Shape shape(header.sizes.begin(), header.sizes.begin() + header.dimensions);
  const Tensor tensor = place ? place() : Tensor::empty(shape, header.dtype);
  group.receive(Access::bytes(tensor), tensor.numel(), tensor.dtype(), from, label, caller());
  return {header, tensor};
}

/// The results of the model's calls, which the last stage sends to all the others. They have a
/// group of their own, so that a stage can take one before or after the gradients that are on their
/// way.
class Results : public std::enable_shared_from_this<Results> {
 public:
  /// The stages in reverse, so the last has rank 0.
  explicit Results(Group& stages)
      : group_(stages.split(0, -static_cast<std::int64_t>(stages.rank()), caller())) {}

  void send(const Tensor& result) {
    for (std::size_t to = 1; to < group_.size(); ++to) {
      send_tensor(group_, result, to, of_micro_batch("the model's result"));
    }
  }

  Tensor receive() {
    wait(0);
    const auto [header, result] = receive_tensor(group_, 0, of_micro_batch("the model's result"));
    context().random.site = header.site;
    return result;
  }

  /// A tensor whose first read waits for the result.
  Tensor promise(const Shape& shape, DType dtype) {
    const Tensor result = Access::over(nullptr, 0, shape, dtype);
    Access::values(result).arriving = [results = weak_from_this(), number = ++promises_] {
      if (const std::shared_ptr<Results> alive = results.lock()) {
        alive->wait(alive->promises_ - number);
      }
    };
    Access::values(result).initialise = [shape, dtype](Values& /*values*/) {
      fail("the last pipeline stage gave no ", dtype, " result of shape ", describe(shape),
           ". To read the result of forward_loss, give it the model's type and no dimensions");
    };
    promised_.push_back({result, of_micro_batch("the model's result")});
    behind_ = true;
    return result;
  }

  /// Before a further call for one micro-batch: counts the dropout masks that later stages drew.
  void catch_up() { wait(behind_ ? 0 : never); }

  /// Follows a loss function, and leaves at most `most` results on their way.
  void end_forward(std::size_t most) {
    behind_ = false;
    wait(most);
  }

 private:
  void wait(std::size_t most) {
    for (; promised_.size() > most; promised_.pop_front()) {
      const auto& [promised, label] = promised_.front();
      const auto [header, result] = receive_tensor(group_, 0, label);
      Values& values = Access::values(promised);
      values.arriving = nullptr;
      if (result.defined() && result.shape() == promised.shape() && header.dtype == values.dtype) {
        values.storage = Access::values(result).storage;
        values.initialise = nullptr;
      }
      if (promised_.size() == 1 && std::exchange(behind_, false)) {
        context().random.site = header.site;
      }
    }
  }

  Group& group_;
  std::deque<std::pair<Tensor, std::string>> promised_;  // With their labels, oldest first.
  std::size_t promises_ = 0;                             // All that have ever been made.
  bool behind_ = false;  // Whether the newest is the running micro-batch's.
};

}  // namespace lockstep::detail
