#pragma once

#include <cstdint>
#include <string>

#include "lockstep/core/inline.hpp"
#include "lockstep/nn/recurrent.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE RecurrentOutputs Recurrent::run(const Tensor& x, const RecurrentInputs& inputs,
                                                Where where) {
  return unpack(call([this, x, inputs] { return run_layers(x, inputs); }, where), x);
}

LOCKSTEP_INLINE Recurrent::Recurrent(std::string_view kind, std::size_t gates, std::size_t states,
                                     std::size_t input_size, std::size_t hidden_size,
                                     const Options& options)
    : kind_(kind),
      states_(states),
      input_size_(input_size),
      hidden_size_(hidden_size),
      directions_(options.bidirectional ? 2 : 1),
      options_(options) {
  checked_probability("dropout", options.dropout);
  if (hidden_size == 0 || options.num_layers == 0) {
    fail(kind, ": hidden_size and num_layers must be at least 1");
  }
  const std::size_t rows = gates * hidden_size;
  for (std::size_t index = 0; index < options.num_layers * directions_; ++index) {
    const std::size_t layer = index / directions_;
    const auto add = [&](const char* name, const Shape& shape, bool wanted) {
      return &add_parameter(concat(name, "_l", layer, index % directions_ == 1 ? "_reverse" : ""),
                            wanted ? scaled_by_fan_in(shape, hidden_size) : Parameter());
    };
    const std::size_t width = layer == 0 ? input_size : directions_ * hidden_size;
    weights_.push_back(
        {add("weight_ih", {rows, width}, true), add("weight_hh", {rows, hidden_size}, true),
         add("bias_ih", {rows}, options.bias), add("bias_hh", {rows}, options.bias)});
  }
}

LOCKSTEP_INLINE void Recurrent::check(const Tensor& x, const RecurrentInputs& inputs) const {
  require_alike(kind_, x, *weights_[0].input);
  if (x.shape().size() != 3 || x.size(2) != input_size_ || x.size(time_dim()) == 0) {
    fail(kind_, ": the input must be [", options_.batch_first ? "batch, time, " : "time, batch, ",
         input_size_, "] with a time of 1 or more, but its shape is ", describe(x.shape()));
  }
  const std::size_t batch = x.size(1 - time_dim());
  const Shape shape{weights_.size(), batch, hidden_size_};
  for (const Tensor& first : {inputs.hidden, inputs.cell}) {
    if (first.defined() && (first.shape() != shape || first.dtype() != x.dtype())) {
      fail(kind_, ": a first state must be ", x.dtype(), " of shape ", describe(shape),
           ", but it is ", first.dtype(), " of shape ", describe(first.shape()));
    }
  }
  if (inputs.cell.defined() && states_ == 1) {
    fail(kind_, " was given a cell, but has only a hidden state");
  }
  if (inputs.lengths.defined()) {
    if (inputs.lengths.shape() != Shape{batch}) {
      fail(kind_, ": a batch of ", batch, " needs as many lengths, but their shape is ",
           describe(inputs.lengths.shape()), options_.batch_first ? "" : ". Is batch_first meant?");
    }
    checked_indices(kind_, "length", inputs.lengths, x.size(time_dim()) + 1);
  }
}

LOCKSTEP_INLINE Tensor Recurrent::scan(const Tensor& x, const Weights& weights, bool reverse,
                                       const Tensor& running, State& state) const {
  const Tensor from_inputs = linear(x, *weights.input, *weights.input_bias);
  std::vector<Tensor> outputs(x.size(0));
  for (std::size_t done = 0; done < outputs.size(); ++done) {
    const std::size_t time = reverse ? outputs.size() - 1 - done : done;
    const Tensor from_input = select(from_inputs, 0, static_cast<std::int64_t>(time));
    const State next =
        step(from_input, linear(state[0], *weights.hidden, *weights.hidden_bias), state);
    const Tensor mask =
        running.defined() ? select(running, 0, static_cast<std::int64_t>(time)) : Tensor();
    for (std::size_t part = 0; part < states_; ++part) {
      state[part] = mask.defined() ? where(mask, next[part], state[part]) : next[part];
    }
    outputs[time] = state[0];
  }
  return running.defined() ? where(running, stack(outputs), 0) : stack(outputs);
}

LOCKSTEP_INLINE Tensor Recurrent::run_layers(const Tensor& input,
                                             const RecurrentInputs& inputs) const {
  check(input, inputs);
  Tensor x = options_.batch_first ? transpose(input, 0, 1) : input;
  Tensor running;
  if (inputs.lengths.defined()) {
    running = reshape(arange(x.size(0)), {-1, 1, 1}) < unsqueeze(inputs.lengths, 1);
    x = where(running, x, 0);  // A NaN in the padding would reach the weights' gradients.
  }
  std::vector<Tensor> packed(1 + states_ * weights_.size());
  for (std::size_t layer = 0; layer < options_.num_layers; ++layer) {
    x = dropout(x, options_.dropout, training() && layer > 0);
    std::vector<Tensor> outputs;
    for (std::size_t index = layer * directions_; index < (layer + 1) * directions_; ++index) {
      State state;
      for (std::size_t part = 0; part < states_; ++part) {
        const Tensor& first = part == 0 ? inputs.hidden : inputs.cell;
        state.push_back(first.defined() ? select(first, 0, static_cast<std::int64_t>(index))
                                        : zeros({x.size(1), hidden_size_}, x.dtype()));
      }
      outputs.push_back(scan(x, weights_[index], index % directions_ == 1, running, state));
      for (std::size_t part = 0; part < states_; ++part) {
        packed[1 + part * weights_.size() + index] = flatten(state[part]);
      }
    }
    x = directions_ == 1 ? outputs[0] : lockstep::concat(outputs, 2);
  }
  packed[0] = flatten(options_.batch_first ? transpose(x, 0, 1) : x);
  return lockstep::concat(packed);
}

LOCKSTEP_INLINE RecurrentOutputs Recurrent::unpack(const Tensor& packed,
                                                   const Tensor& input) const {
  std::size_t end = 0;
  const auto next = [&](const Shape& shape) {
    end += element_count(shape);
    return reshape(slice(packed, 0, end - element_count(shape), end), shape);
  };
  const Shape state{weights_.size(), input.size(1 - time_dim()), hidden_size_};
  return {next(with_last(input.shape(), directions_ * hidden_size_)), next(state),
          states_ == 2 ? next(state) : Tensor()};
}

}  // namespace detail

LOCKSTEP_INLINE LSTM::State LSTM::step(const Tensor& from_input, const Tensor& from_hidden,
                                       const State& state) const {
  const std::vector<Tensor> gates = chunk(from_input + from_hidden, 4, 1);
  const Tensor admitted = sigmoid(gates[0]);
  const Tensor kept = sigmoid(gates[1]) * state[1];
  const Tensor cell = kept + admitted * tanh(gates[2]);
  const Tensor shown = sigmoid(gates[3]);
  return {shown * tanh(cell), cell};
}

LOCKSTEP_INLINE GRU::State GRU::step(const Tensor& from_input, const Tensor& from_hidden,
                                     const State& state) const {
  const std::vector<Tensor> input = chunk(from_input, 3, 1);
  const std::vector<Tensor> hidden = chunk(from_hidden, 3, 1);
  const Tensor reset = sigmoid(input[0] + hidden[0]);
  const Tensor kept = sigmoid(input[1] + hidden[1]);
  const Tensor candidate = tanh(input[2] + reset * hidden[2]);
  return {candidate + kept * (state[0] - candidate)};
}

}  // namespace lockstep
