#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string_view>

#include "lockstep/autograd/eigen_op.hpp"
#include "lockstep/autograd/ops/attention.hpp"
#include "lockstep/autograd/ops/convolutions.hpp"
#include "lockstep/autograd/ops/embedding.hpp"
#include "lockstep/autograd/ops/losses.hpp"
#include "lockstep/autograd/ops/matmul.hpp"
#include "lockstep/autograd/ops/pooling.hpp"
#include "lockstep/autograd/recompute.hpp"
#include "lockstep/models/family_handle.hpp"

namespace lockstep {

/// The defaults are the sizes of the smallest published GPT-2.
struct GPT2Config {
  std::size_t vocabulary = 50257;
  std::size_t positions = 1024;
  std::size_t width = 768;
  std::size_t layers = 12;
  std::size_t heads = 12;
  std::size_t inner = 0;  ///< The width inside a block's MLP. 0 means 4 * width.
  double epsilon = 1e-5;
  Gelu gelu = Gelu::tanh;
  double embedding_dropout = 0;
  double attention_dropout = 0;
  double residual_dropout = 0;
  bool tied_head = true;        ///< Whether the head's weight is the token embedding.
  bool scale_attention = true;  ///< Divides scores by the square root of a head's width.
  bool scale_by_layer = false;  ///< Also divides them by the layer's number, counting from 1.
  double init_deviation = 0.02;
  detail::FamilyHandle added{};  ///< Set by `read_config`, if the family is the program's own.

  bool operator==(const GPT2Config&) const = default;

  static constexpr std::array<std::string_view, 5> preset_names{"tiny", "small", "gpt2",
                                                                "gpt2-medium", "gpt2-large"};
  /// Nothing, unless `name` is one of `preset_names`.
  static std::optional<GPT2Config> preset(std::string_view name);

  /// Throws an error that names the first field that no model can have.
  void validate() const;
};

namespace detail {

/// `config`, checked, with the sizes that 0 stands for.
GPT2Config resolved(GPT2Config config);

}  // namespace detail
}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/models/gpt2_config.ipp"
#endif
