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
  std::uint64_t site = 0;        ///< Dropout goes on counting its masks from here.
  std::uint64_t input_hash = 0;  ///< Of what the first stage gave the model.
  std::array<std::uint32_t, 8> sizes{};
};

std::string of_micro_batch(const char* what);

/// `values` as the start of a history. Backward ends by calling `backward`.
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
  /// The stages in reverse, so the last has rank 0.
  explicit Results(Group& stages)
      : group_(stages.split(0, -static_cast<std::int64_t>(stages.rank()), caller())) {}

  void send(const Tensor& result);
  Tensor receive();

  /// A tensor whose first read waits for the result.
  Tensor promise(const Shape& shape, DType dtype);

  /// Before a further call for one micro-batch: counts the dropout masks that later stages drew.
  void catch_up() { wait(behind_ ? 0 : never); }

  /// Follows a loss function, and leaves at most `most` results on their way.
  void end_forward(std::size_t most);

 private:
  void wait(std::size_t most);

  Group& group_;
  std::deque<std::pair<Tensor, std::string>> promised_;  // With their labels, oldest first.
  std::size_t promises_ = 0;                             // All that have ever been made.
  bool behind_ = false;  // Whether the newest is the running micro-batch's.
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/parallel/detail/messages.ipp"
#endif
