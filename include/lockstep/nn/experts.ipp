#pragma once

#include <memory>

#include "lockstep/core/inline.hpp"
#include "lockstep/kernels/activations.hpp"
#include "lockstep/nn/experts.hpp"
#include "lockstep/nn/side_loss.hpp"

namespace lockstep {
namespace detail {

/// An expert after its gate and up projections. The router's weights multiply the input of the down
/// projection and not its output, so that backward needs neither.
struct ExpertTail {
  Affine down;
  Activation activation;
  Tensor gates;    ///< [rows, inner]
  Tensor ups;      ///< [rows, inner]
  Tensor weights;  ///< [tokens, top_k]
  Tensor slots;    ///< int32 [rows]: each row's place in `weights`.

  enum Input : std::uint8_t { of_gates = Affine::first_input, of_ups, of_weights, of_total };

  template <class T>
  void forward(const Tensor& total) const {
    const std::size_t inner = gates.size(1);
    const Tensor hidden = empty_like(gates);
    const Gating<T> gating{activation, read<T>(gates), read<T>(ups), write<T>(hidden)};
    const T* const factors = read<T>(weights);
    each_row(4 * inner, [&](std::size_t row, std::size_t slot, std::size_t /*token*/) {
      kernels<T>().activate(gating, {row * inner, (row + 1) * inner});
      scale_row(inner, gating.output + row * inner, factors + slot, gating.output + row * inner);
    });
    const Tensor output = down.forward(hidden);
    const std::size_t width = total.size(1);
    const T* const from = read<T>(output);
    T* const to = write<T>(total);
    each_row(width, [&](std::size_t row, std::size_t /*slot*/, std::size_t token) {
      kernels<T>().combine(Arithmetic::add, width, {to + token * width}, {from + row * width},
                           to + token * width);
    });
  }

  template <class T>
  void backward(const Tensor& of_all, Gradients& inputs) const {
    const Affine::OutputGradient gradient = down.begin_backward(own_rows<T>(of_all));
    const std::size_t inner = gates.size(1);
    const Tensor hidden_grad = empty_like(gates);
    down.input_gradient(gradient, {hidden_grad});
    const Tensor hidden = empty_like(gates);
    const Gating<T> gating{activation, read<T>(gates), read<T>(ups), write<T>(hidden)};
    const Tensor gate_grad = reuse(gates);
    const Tensor up_grad = reuse(ups);
    const GatingGradient<T> slopes{read<T>(hidden_grad), write<T>(gate_grad), write<T>(up_grad)};
    const T* const factors = read<T>(weights);
    T* const factor_grads =
        inputs.wanted(of_weights) ? write<T>(accumulator(inputs, of_weights)) : nullptr;
    each_row(8 * inner, [&](std::size_t row, std::size_t slot, std::size_t /*token*/) {
      const std::size_t first = row * inner;
      kernels<T>().activate_backward(gating, slopes, {first, first + inner});
      if (factor_grads != nullptr) {
        factor_grads[slot] += kernels<T>().dot(inner, slopes.output + first, gating.output + first);
      }
      for (T* values : {slopes.input, slopes.up, gating.output}) {
        scale_row(inner, values + first, factors + slot, values + first);
      }
    });
    down.parameter_gradients(gradient, hidden, inputs);
    inputs.add(of_gates, gate_grad);
    inputs.add(of_ups, up_grad);
    inputs.add(of_total, of_all);
  }

 private:
  template <class T>
  static void scale_row(std::size_t count, const T* from, const T* factor, T* to) {
    kernels<T>().combine(Arithmetic::multiply, count, {from}, {factor, true}, to);
  }

  /// No two rows have the same token.
  void each_row(std::size_t cost, FunctionRef<std::size_t, std::size_t, std::size_t> visit) const {
    const std::int32_t* const places = read<std::int32_t>(slots);
    const std::size_t top_k = weights.size(1);
    parallel_ranges("expert rows", slots.numel(), cost, [&](Range rows) {
      for (std::size_t row = rows.begin; row < rows.end; ++row) {
        const auto slot = static_cast<std::size_t>(places[row]);
        visit(row, slot, slot / top_k);
      }
    });
  }

  template <class T>
  Tensor own_rows(const Tensor& all) const {
    const std::size_t width = all.size(1);
    Tensor own = Tensor::empty({slots.numel(), width}, all.dtype());
    const T* const from = read<T>(all);
    T* const to = write<T>(own);
    each_row(width, [&](std::size_t row, std::size_t /*slot*/, std::size_t token) {
      std::copy_n(from + token * width, width, to + row * width);
    });
    return own;
  }
};

LOCKSTEP_INLINE Tensor Expert::add_to(const Tensor& total, const Tensor& x, const Tensor& weights,
                                      const std::vector<std::int32_t>& slots) const {
  std::vector<std::int32_t> tokens = slots;
  for (std::int32_t& token : tokens) {
    token /= static_cast<std::int32_t>(weights.size(1));
  }
  const Tensor rows = embedding(Tensor({tokens.size()}, tokens), x);
  const Tensor gates = gate_(rows);
  const Tensor ups = up_(rows);
  const LinearOperands down = down_.operands();
  const ExpertTail tail{
      Affine("expert", gates, down), activation_, gates.detach(), ups.detach(), weights.detach(),
      Tensor({slots.size()}, slots)};
  dispatch(x.dtype(), [&]<class T>(T) { tail.forward<T>(total); });
  return record(total, down.followed_by({gates, ups, weights, total}),
                [tail](const Tensor& gradient, Gradients& inputs) {
                  dispatch(gradient.dtype(),
                           [&]<class T>(T) { tail.backward<T>(gradient, inputs); });
                });
}

LOCKSTEP_INLINE std::vector<Tensor> Expert::trained() const {
  std::vector<Tensor> found;
  for (const Linear* layer : {&gate_, &up_, &down_}) {
    for (const Tensor& own : layer->operands().followed_by({})) {
      if (own.requires_grad()) {
        found.push_back(own);
      }
    }
  }
  return found;
}

LOCKSTEP_INLINE Tensor Expert::pass_over(const Tensor& total) const {
  std::vector<Tensor> inputs = trained();
  inputs.insert(inputs.begin(), total);
  const auto backward = [count = inputs.size()](const Tensor& gradient, Gradients& to) {
    to.add(0, gradient);
    for (std::size_t input = 1; input < count; ++input) {
      accumulator(to, input);
    }
  };
  return inputs.size() == 1 ? total : record(total, inputs, backward);
}

inline const ExpertOptions& checked(const ExpertOptions& options) {
  if (options.width == 0 || options.inner == 0 || options.top_k == 0 ||
      options.top_k > options.experts || !(options.balance >= 0)) {
    fail("MixtureOfExperts needs a width and an inner above 0, a top_k from 1 to its experts, and ",
         "a balance of at least 0. They are ", options.width, ", ", options.inner, ", ",
         options.top_k, " of ", options.experts, ", and ", options.balance);
  }
  return options;
}

LOCKSTEP_INLINE Experts::Experts(const ExpertOptions& options, Activation activation) {
  for (std::size_t expert = 0; expert < checked(options).experts; ++expert) {
    add<Expert>(options.width, options.inner, Init::normal(0, options.init_deviation), activation);
  }
}

LOCKSTEP_INLINE Tensor Experts::mix(const Tensor& x, const Routing& routing) {
  if (const std::shared_ptr<ExpertRelay> remote = relay.lock()) {
    return remote->mix(*this, x, routing);
  }
  std::vector<std::vector<std::int32_t>> slots = routing.slots();
  std::vector<std::int64_t> called;
  std::vector<std::shared_ptr<CallHook>> hooks;
  for (std::size_t index = 0; index < size(); ++index) {
    called.push_back(slots[index].empty() ? 0 : 1);
    hooks.push_back(ModuleAccess::hook(expert(index)).lock());
  }
  if (hooks.front()) {
    hooks.front()->choose(hooks, called);
  }
  Tensor total = Tensor::zeros(x.shape(), x.dtype());
  for (std::size_t index = 0; index < size(); ++index) {
    Expert& one = expert(index);
    const auto run = [&one, total, x, weights = routing.weights, own = std::move(slots[index])] {
      return own.empty() ? one.pass_over(total) : one.add_to(total, x, weights, own);
    };
    total = called[index] != 0 ? one.call(run) : run();
  }
  return total;
}

}  // namespace detail

LOCKSTEP_INLINE MixtureOfExperts::MixtureOfExperts(const ExpertOptions& options)
    : options_(detail::checked(options)),
      router_(add_module<detail::Router>(options.router, options.width, options.experts,
                                         Init::normal(0, options.init_deviation))),
      experts_(add_module<detail::Experts>("experts", options)),
      shared_(options.shared_inner == 0
                  ? nullptr
                  : &add_module<detail::SharedExpert>("shared_expert", options.width,
                                                      options.shared_inner)) {}

LOCKSTEP_INLINE Tensor MixtureOfExperts::forward(const Tensor& x) {
  const Tensor rows = reshape(x, {detail::row_count("MixtureOfExperts", x), x.size(-1)});
  const detail::Routing routing = route(rows);
  if (options_.balance != 0 && training() && rows.size(0) != 0) {
    add_side_loss(detail::balance_loss(routing.shares()) * options_.balance);
  }
  return reshape(mix(rows, routing), x.shape());
}

LOCKSTEP_INLINE detail::Routing MixtureOfExperts::route(const Tensor& x) {
  return {router_(x), options_.top_k, options_.normalize};
}

LOCKSTEP_INLINE Tensor MixtureOfExperts::mix(const Tensor& x, const detail::Routing& routing) {
  const Tensor routed = experts_.mix(x, routing);
  return shared_ != nullptr ? routed + (*shared_)(x) : routed;
}

}  // namespace lockstep
