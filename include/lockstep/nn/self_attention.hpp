#pragma once

#include <cstddef>

#include "lockstep/autograd/ops/attention.hpp"
#include "lockstep/nn/layers.hpp"

namespace lockstep {

/// [batch, time, width] to the same. Its dropout applies to the attention weights.
class CausalSelfAttention : public Module {
 public:
  CausalSelfAttention(std::size_t width, std::size_t heads, double dropout = 0)
      : qkv(add_module<Linear>("qkv", width, 3 * width)),
        output(add_module<Linear>("output", width, width)),
        heads_(heads),
        dropout_(detail::checked_probability("dropout", dropout)) {
    if (heads == 0 || width % heads != 0) {
      detail::fail("CausalSelfAttention: a width of ", width, " does not divide into ", heads,
                   " heads");
    }
  }

  Tensor forward(const Tensor& x) override {
    return output(
        causal_attention(qkv(x), {.heads = heads_, .dropout = training() ? dropout_ : 0}));
  }

  Linear& qkv;
  Linear& output;

 private:
  std::size_t heads_;
  double dropout_;
};

}  // namespace lockstep
