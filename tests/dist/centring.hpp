#pragma once

// A layer with buffers that its forward pass changes, in each of the ways that a user might.

#include <cstdint>

#include "dist/problem.hpp"

namespace lockstep::testing {

enum class Keeping : std::uint8_t { update_buffer, in_place, assignment };

/// Subtracts a running mean, which each forward pass in training moves a quarter of the way to its
/// own. Its output and its gradients depend on that mean in training too.
struct Centring : Module {
  explicit Centring(Keeping how) : keeping(how) {}

  Tensor forward(const Tensor& x) override {
    if (training()) {
      const Tensor seen = mean(x.detach(), 0);
      if (keeping == Keeping::update_buffer) {
        update_buffer(running, seen, 0.75, 0.25);
        update_buffer(passes, Tensor::full({}, 1), 1, 1);
      } else {
        const Tensor next = running * 0.75 + seen * 0.25;
        if (keeping == Keeping::in_place) {
          running.mutable_array<double>() = next.array<double>();
        } else {
          running = next;
        }
        ++passes.mutable_values<std::int64_t>()[0];
      }
    }
    return x - x * running;
  }

  Keeping keeping;
  Tensor& running = add_buffer("running", Tensor::zeros({4}, DType::float64));
  Tensor& passes = add_buffer("passes", Tensor::zeros({}, DType::int64));
};

struct Centred : Sequential {
  explicit Centred(Keeping how) : first(add<Linear>(3, 4)), centring(add<Centring>(how)) {
    add<Linear>(4, 2);
    to(DType::float64);
  }

  Numbers buffers() const {
    Numbers all = centring.running.to_vector();
    all.push_back(centring.passes.item());
    return all;
  }

  Linear& first;
  Centring& centring;
};

}  // namespace lockstep::testing
