#pragma once

#include <limits>

#include "lockstep/core/inline.hpp"
#include "lockstep/parallel/detail/messages.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::string of_micro_batch(const char* what) {
  return context().samples.empty() ? what : concat(what, " of micro-batch ", context().micro_batch);
}

LOCKSTEP_INLINE Tensor with_backward(const Tensor& values, Backward backward) {
  Tensor result = values.detach();
  const auto node = Access::node(result) = std::make_shared<Node>();
  node->version = Version::now();
  node->shape = values.shape();
  node->dtype = values.dtype();
  node->backward = std::move(backward);
  enlist(node);
  return result;
}

LOCKSTEP_INLINE void send_tensor(Group& group, const Tensor& tensor, std::size_t to,
                                 const std::string& label, std::uint64_t input_hash) {
  TensorHeader header{.site = context().random.current_site(), .input_hash = input_hash};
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

LOCKSTEP_INLINE Received receive_tensor(Group& group, std::size_t from, const std::string& label,
                                        const LightFunction<Tensor()>& place) {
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

LOCKSTEP_INLINE void Results::send(const Tensor& result) {
  for (std::size_t to = 1; to < group_.size(); ++to) {
    send_tensor(group_, result, to, of_micro_batch("the model's result"));
  }
}

LOCKSTEP_INLINE Tensor Results::receive() {
  wait(0);
  const auto [header, result] = receive_tensor(group_, 0, of_micro_batch("the model's result"));
  context().random.site = header.site;
  return result;
}

LOCKSTEP_INLINE Tensor Results::promise(const Shape& shape, DType dtype) {
  const Tensor result = Access::over(nullptr, 0, shape, dtype);
  const auto await = [results = weak_from_this(), number = ++promises_] {
    if (const std::shared_ptr<Results> alive = results.lock()) {
      alive->wait(alive->promises_ - number);
    }
  };
  const auto site = std::make_shared<std::uint64_t>();
  Access::values(result).arriving = await;
  context().random.pending_site = [await, site] {
    await();
    return *site;
  };
  Access::values(result).initialise = [shape, dtype](Values& /*values*/) {
    fail("the last pipeline stage gave no ", dtype, " result of shape ", describe(shape),
         ". To read the result of forward_loss, give it the model's type and no dimensions");
  };
  promised_.push_back({result, of_micro_batch("the model's result"), site});
  return result;
}

LOCKSTEP_INLINE void Results::wait(std::size_t most) {
  for (; promised_.size() > most; promised_.pop_front()) {
    const auto& [promised, label, site] = promised_.front();
    const auto [header, result] = receive_tensor(group_, 0, label);
    Values& values = Access::values(promised);
    values.arriving = nullptr;
    if (result.defined() && result.shape() == promised.shape() && header.dtype == values.dtype) {
      values.storage = Access::values(result).storage;
      values.initialise = nullptr;
    }
    *site = header.site;
  }
}

}  // namespace lockstep::detail
