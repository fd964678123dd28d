#pragma once

// Every rank starts from rank 0's weights. For a parameter that has no values yet, rank 0 sends the
// recipe, and each rank makes or reads only the piece that it steps. Values that are already set
// are sent a window at a time.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#include "lockstep/dist/unit.hpp"

namespace lockstep::detail {

inline constexpr std::size_t startup_window = std::size_t{1} << 16U;  // Elements.

class Startup {
 public:
  Startup(Group& group, const Policy& policy) : group_(group), policy_(policy) {}

  void adopt(const FlatWeights& flat) {
    const std::vector<Segment>& segments = flat.layout().segments;
    std::vector<Source::Recipe> recipes;
    // For each parameter: whether rank 0 has a recipe, and whether every rank has a file.
    std::vector<std::int64_t> sources;
    for (const Segment& segment : segments) {
      const Source& source = state_of(segment.parameter).source;
      const bool unset = !Access::values(segment.parameter).storage;
      recipes.push_back(source.recipe);
      sources.push_back(group_.rank() != 0 || (unset && !source.loader) ? 1 : 0);
      sources.push_back(unset && source.loader && policy_.shards_optimizer() ? 1 : 0);
    }
    group_.all_reduce_control(sources, Op::min, "the source of the first weights", caller());
    group_.broadcast(recipes.data(), recipes.size() * sizeof(Source::Recipe), DType::uint8, 0,
                     "the recipes for the first weights", caller());
    for (std::size_t index = 0; index < segments.size(); ++index) {
      const Parameter& parameter = segments[index].parameter;
      const Piece piece = flat.piece(segments[index]);
      if (sources[2 * index] != 0) {
        make(Source{recipes[index], nullptr}, piece);
      } else if (sources[2 * index + 1] != 0) {
        make(state_of(parameter).source, piece);
      } else {
        receive(parameter, piece);
      }
      flat.bind(segments[index]);
      state_of(parameter).source.loader = nullptr;
    }
    flat.copy_from_master();
  }

 private:
  void make(const Source& source, const Piece& piece) const {
    for_each_window(piece.range, startup_window, [&](Range window) {
      source.fill(window, policy_.compute, window_.data());
      (piece.weights + (window.begin - piece.range.begin)).write(window_.data(), window.size());
    });
  }

  void receive(const Parameter& parameter, const Piece& piece) const {
    const std::size_t width = size_of(policy_.compute);
    for_each_window({0, parameter.numel()}, startup_window, [&](Range window) {
      if (group_.rank() == 0 && Access::values(parameter).storage) {
        std::memcpy(window_.data(), Access::bytes(parameter) + window.begin * width,
                    window.size() * width);
      } else if (group_.rank() == 0) {
        state_of(parameter).source.fill(window, policy_.compute, window_.data());
      }
      group_.broadcast(window_.data(), window.size(), policy_.compute, 0, parameter.name(),
                       caller());
      if (const Range mine = overlap(window, piece.range); !mine.empty()) {
        (piece.weights + (mine.begin - piece.range.begin))
            .write(window_.data() + (mine.begin - window.begin) * width, mine.size());
      }
    });
  }

  Group& group_;
  const Policy& policy_;
  Scratch<std::byte> window_{startup_window * sizeof(double)};
};

}  // namespace lockstep::detail
