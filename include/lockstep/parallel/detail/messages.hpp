#pragma once

// How tensors, and the result of the model's call, travel between pipeline stages.

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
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
  std::uint64_t site = 0;        ///< The number of dropout masks drawn so far.
  std::uint64_t input_hash = 0;  ///< Of what the first stage gave the model.
  std::array<std::uint32_t, 8> sizes{};
};

/// A message's label for errors, such as "the gradient of micro-batch 3".
std::string of_micro_batch(const char* what);

/// Returns `values` as a graph node with no inputs, whose gradient is passed to `backward`.
Tensor with_backward(const Tensor& values, Backward backward);

void send_tensor(Group& group, const Tensor& tensor, std::size_t to, const std::string& label,
                 std::uint64_t input_hash = 0);

struct Received {
  TensorHeader header{};
  Tensor tensor{};
};

/// Receives into the tensor that `place` gives, if it is set.
Received receive_tensor(Group& group, std::size_t from, const std::string& label,
                        const LightFunction<Tensor()>& place = nullptr);

/// The results of the model's calls, which the last stage sends to all the others. They have a
/// group of their own, so that a stage can take one before or after the gradients that are on their
/// way.
class Results : public std::enable_shared_from_this<Results> {
 public:
  /// The group has the stages in reverse order, so the last stage is its rank 0.
  explicit Results(Group& stages)
      : group_(stages.split(0, -static_cast<std::int64_t>(stages.rank()), caller())) {}

  void send(const Tensor& result);
  Tensor receive();

  /// A tensor whose first read waits for the result. So does the next dropout mask that this rank
  /// draws for the micro-batch, since its number depends on how many the later stages drew.
  Tensor promise(const Shape& shape, DType dtype);

  /// Receives promised results, oldest first, until at most `most` are outstanding.
  void wait(std::size_t most);

 private:
  struct Promise {
    Tensor result;
    std::string label;
    std::shared_ptr<std::uint64_t> site;  ///< Gets the last stage's count of dropout masks.
  };

  Group& group_;
  std::deque<Promise> promised_;  // Not yet received, oldest first.
  std::size_t promises_ = 0;      // All that have ever been made.
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/parallel/detail/messages.ipp"
#endif
