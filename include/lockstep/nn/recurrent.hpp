#pragma once

// LSTM and GRU. A layer multiplies all its inputs by their weights at once, then steps through
// time. A sequence that has ended keeps its state and gives zeros, which is what PyTorch computes
// for a packed batch.

#include <cstddef>
#include <string_view>
#include <vector>

#include "lockstep/autograd/ops.hpp"
#include "lockstep/autograd/ops/creation.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/nn/layers.hpp"

namespace lockstep {

struct RecurrentOptions {
  std::size_t num_layers = 1;
  bool bias = true;
  bool batch_first = false;  ///< Whether sequences are [batch, time, ...], or [time, batch, ...].
  double dropout = 0;        ///< Between the layers.
  bool bidirectional = false;
};

/// Each may be left undefined.
struct RecurrentInputs {
  Tensor lengths{};  ///< [batch] integers, in any order. What follows a length is padding.
  Tensor hidden{};   ///< The first state, [num_layers * directions, batch, hidden_size], or zeros.
  Tensor cell{};     ///< The same, for an LSTM's cell.
};

struct RecurrentOutputs {
  Tensor output;  ///< The last layer's state at each time: [..., directions * hidden_size].
  Tensor hidden;  ///< Each layer's and direction's state after the last step of each sequence.
  Tensor cell;    ///< Undefined for a GRU.
};

namespace detail {

class Recurrent : public Module {
 public:
  using Options = RecurrentOptions;

  /// The output alone, for sequences of one length and a first state of zeros.
  Tensor forward(const Tensor& x) override { return unpack(run_layers(x, {}), x).output; }

  RecurrentOutputs run(const Tensor& x, const RecurrentInputs& inputs = {}, Where where = {});

 protected:
  /// The hidden state and, in an LSTM, the cell. Each is [batch, hidden_size].
  using State = std::vector<Tensor>;

  Recurrent(std::string_view kind, std::size_t gates, std::size_t states, std::size_t input_size,
            std::size_t hidden_size, const Options& options);

  /// The next state, given what the input and the hidden state add to the gates, which lie side by
  /// side in [batch, gates * hidden_size].
  virtual State step(const Tensor& from_input, const Tensor& from_hidden,
                     const State& state) const = 0;

 private:
  /// Those of one direction of one layer.
  struct Weights {
    const Parameter* input;
    const Parameter* hidden;
    const Parameter* input_bias;
    const Parameter* hidden_bias;
  };

  void check(const Tensor& x, const RecurrentInputs& inputs) const;

  /// The outputs of one direction over `x`, [time, batch, width]. It advances `state`. `running` is
  /// [time, batch, 1], or undefined if every sequence fills the time.
  Tensor scan(const Tensor& x, const Weights& weights, bool reverse, const Tensor& running,
              State& state) const;

  /// A call gives one tensor, so this is the output and the last states, flat and end to end.
  Tensor run_layers(const Tensor& input, const RecurrentInputs& inputs) const;

  RecurrentOutputs unpack(const Tensor& packed, const Tensor& input) const;

  int time_dim() const { return options_.batch_first ? 1 : 0; }

  std::string_view kind_;
  std::size_t states_;
  std::size_t input_size_;
  std::size_t hidden_size_;
  std::size_t directions_;
  Options options_;
  std::vector<Weights> weights_;  // By layer, then by direction.
};

}  // namespace detail

class LSTM : public detail::Recurrent {
 public:
  LSTM(std::size_t input_size, std::size_t hidden_size, const Options& options = {})
      : Recurrent("LSTM", 4, 2, input_size, hidden_size, options) {}

 private:
  LOCKSTEP_INLINE State step(const Tensor& from_input, const Tensor& from_hidden,
                             const State& state) const override;
};

class GRU : public detail::Recurrent {
 public:
  GRU(std::size_t input_size, std::size_t hidden_size, const Options& options = {})
      : Recurrent("GRU", 3, 1, input_size, hidden_size, options) {}

 private:
  LOCKSTEP_INLINE State step(const Tensor& from_input, const Tensor& from_hidden,
                             const State& state) const override;
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/nn/recurrent.ipp"
#endif
