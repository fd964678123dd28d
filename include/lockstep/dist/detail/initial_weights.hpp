#pragma once

// Every rank starts from rank 0's weights. For a parameter that has no values yet, rank 0
// broadcasts its initialiser (the recipe), and each rank generates only its own shard. If all ranks
// load a parameter from the same file, each reads only its shard. Anything else is broadcast, a
// window at a time.

#include <cstddef>
#include <cstdint>
#include <vector>

#include "lockstep/core/light/function.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/dist/detail/channel.hpp"
#include "lockstep/dist/detail/flat_weights.hpp"

namespace lockstep::detail {

class InitialWeights {
 public:
  /// `parts` says that each rank keeps only part of the model, and so reads only that from a file.
  InitialWeights(Group& group, const Policy& policy, bool parts)
      : group_(group), policy_(policy), parts_(parts) {}

  /// Fills this rank's piece of each parameter, and then calls `done`, which may free its old
  /// values.
  void fill(const std::vector<Parameter>& parameters,
            const LightFunction<Piece(const Parameter&)>& piece_here,
            const LightFunction<void(const Parameter&)>& done) {
    LightVector<Source::Recipe> recipes;
    // Three numbers for each parameter, reduced by min. The first is whether rank 0 has only a
    // recipe. The others are {origin, -origin}, which give the least and the greatest hash of the
    // file to load. Those are equal only if all ranks load the same one.
    std::vector<std::int64_t> sources;
    for (const Parameter& parameter : parameters) {
      const Source& source = state_of(parameter).source;
      const bool unset = !Access::values(parameter).storage;
      const bool sliced = unset && source.loader && parts_;
      const auto origin = static_cast<std::int64_t>(sliced ? source.origin >> 1U : 0);
      recipes.push_back(source.recipe);
      sources.insert(sources.end(),
                     {group_.rank() != 0 || (unset && !source.loader) ? 1 : 0, origin, -origin});
    }
    group_.all_reduce_control(sources, Op::min, "the source of the first weights", caller());
    group_.broadcast(recipes.begin(), recipes.size() * sizeof(Source::Recipe), DType::uint8, 0,
                     "the recipes for the first weights", caller());
    for (std::size_t index = 0; index < parameters.size(); ++index) {
      const Parameter& parameter = parameters[index];
      const Piece piece = piece_here(parameter);
      const std::int64_t lowest_origin = sources[3 * index + 1];
      if (sources[3 * index] != 0) {
        make(Source{recipes[index], nullptr}, packing_of(parameter), piece);
      } else if (lowest_origin != 0 && lowest_origin == -sources[3 * index + 2]) {
        make(state_of(parameter).source, packing_of(parameter), piece);
      } else {
        receive(parameter, piece);
      }
      state_of(parameter).source.forget_loader();
      done(parameter);
    }
  }

 private:
  void make(const Source& source, const Packing& packing, const Piece& piece) const {
    if (dry_run()) {
      return;
    }
    for_each_window(piece.range, transfer_window, [&](Range window) {
      source.fill_stored(packing, window, policy_.compute, window_.data());
      (piece.weights + (window.begin - piece.range.begin)).write(window_.data(), window.size());
    });
  }

  void receive(const Parameter& parameter, const Piece& piece) const {
    const std::size_t width = size_of(policy_.compute);
    // The shards that an earlier sharded model left behind can only be read by all ranks together.
    const bool reads = group_.rank() == 0 || !state_of(parameter).source.shards.expired();
    for_each_window({0, stored_size(parameter)}, transfer_window, [&](Range window) {
      if (reads) {
        Placement().assemble(parameter, window, window_.data());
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
  bool parts_;
  Scratch<std::byte> window_{transfer_window * sizeof(double)};
};

}  // namespace lockstep::detail
