#pragma once

// Loads a checkpoint into a tensor-parallel model when it was saved with other slices, or unsplit.
// Weights, and optimizer state with one entry per weight, are resliced as they are read.

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/data/utf8.hpp"
#include "lockstep/io/checkpoint/parts.hpp"
#include "lockstep/nn/split_layers.hpp"

namespace lockstep::detail {

class Reslicing {
 public:
  Reslicing(const Manifest& saved, const Module& model, std::string file)
      : file_(std::move(file)), arrays_(saved.arrays) {
    for (const SavedArray& array : saved.arrays) {
      saved_.emplace(array.name, &array);
    }
    std::map<std::string, std::vector<Named<Parameter>>> split;
    for (const Named<Parameter>& entry : model.named_parameters()) {
      if (const std::optional<SliceOf>& slice = state_of(entry.value).slice) {
        split[name_of_whole(entry.name, *slice)].push_back(entry);
      }
    }
    for (const auto& [whole, slices] : split) {
      const std::vector<Slice> pieces = saved_pieces(whole, place_of(slices.front().value));
      const auto alike = [](const Slice& piece, const Named<Parameter>& slice) {
        return piece.name == slice.name && piece.place.part == place_of(slice.value).part;
      };
      if (!pieces.empty() &&
          !std::equal(pieces.begin(), pieces.end(), slices.begin(), slices.end(), alike)) {
        reslice(pieces, slices);
      }
    }
  }

  /// The checkpoint's arrays, with the names and shapes that the model's slices give them.
  const std::vector<SavedArray>& arrays() const { return arrays_; }

  /// Adds the reads that fill `held`, of the array that `arrays` calls `name`.
  void add_target(const std::string& name, const Held& held, PartTargets& targets) const {
    const auto found = cuts_.find(name);
    if (found == cuts_.end()) {
      targets.emplace(name, held);
      return;
    }
    found->second.place.for_each_run(held.range, [&](Range in_slice, Range run) {
      for (const Slice& piece : found->second.pieces) {
        const Range needed{piece.place.count_before(run.begin), piece.place.count_before(run.end)};
        piece.place.for_each_run(needed, [&](Range in_piece, Range in_whole) {
          const std::size_t at = in_slice.begin + (in_whole.begin - run.begin);
          targets.emplace(piece.name, Held{in_piece, held.start + (at - held.range.begin)});
        });
      }
    });
  }

 private:
  struct Slice {
    std::string name;
    SliceOf place;
  };

  /// Where one of the model's arrays lies in the whole, and where the saved ones do.
  struct Cut {
    SliceOf place;
    std::vector<Slice> pieces;
  };

  static const SliceOf& place_of(const Parameter& slice) { return state_of(slice).slice.value(); }

  const SavedArray* find(const std::string& name) const {
    const auto found = saved_.find(name);
    return found == saved_.end() ? nullptr : found->second;
  }

  /// The saved parameters that make up `whole`, or none if they do not come to its size.
  std::vector<Slice> saved_pieces(const std::string& whole, SliceOf place) const {
    if (const SavedArray* array = find("parameter/" + whole)) {
      place.part = {0, place.stretch};
      return array->shape == place.whole ? std::vector{Slice{whole, place}} : std::vector<Slice>{};
    }
    const std::size_t stretches = element_count(place.whole) / place.stretch;
    std::vector<Slice> pieces;
    for (place.part = {}; place.part.end < place.stretch;) {
      std::string name = whole;
      name.insert(whole.rfind('.') + 1, slice_name(pieces.size()) + '.');
      const SavedArray* array = find("parameter/" + name);
      const std::size_t count = array != nullptr ? element_count(array->shape) : 0;
      if (count == 0 || count % stretches != 0) {
        return {};
      }
      place.part = {place.part.end, place.part.end + count / stretches};
      pieces.push_back({name, place});
    }
    return place.part.end == place.stretch ? pieces : std::vector<Slice>{};
  }

  void reslice(const std::vector<Slice>& pieces, const std::vector<Named<Parameter>>& slices) {
    cut_array("parameter/", "", pieces, slices);
    const std::string state = "state/" + pieces.front().name;
    for (auto slot = saved_.lower_bound(state + '/');
         slot != saved_.end() && slot->first.starts_with(state + '/'); ++slot) {
      cut_array("state/", slot->first.substr(state.size()), pieces, slices);
    }
  }

  /// Reslices the saved arrays named `kind` + piece + `slot` to match `slices`.
  void cut_array(const std::string& kind, const std::string& slot, std::vector<Slice> pieces,
                 const std::vector<Named<Parameter>>& slices) {
    SavedArray like = *find(concat(kind, pieces.front().name, slot));
    for (Slice& piece : pieces) {
      piece.name = concat(kind, piece.name, slot);
      const SavedArray* array = find(piece.name);
      if (array == nullptr || array->dtype != like.dtype ||
          element_count(array->shape) !=
              piece.place.count_before(element_count(piece.place.whole))) {
        fail(file_, " has other slices than this model, and ", excerpt(piece.name),
             " cannot be resliced, since it does not ",
             "have one entry for each weight. With this optimizer a run must keep its slices");
      }
      std::erase_if(arrays_, [&](const SavedArray& other) { return other.name == piece.name; });
    }
    for (const Named<Parameter>& slice : slices) {
      like.name = concat(kind, slice.name, slot);
      like.shape = slot.empty() ? slice.value.shape() : Shape{slice.value.numel()};
      arrays_.push_back(like);
      cuts_[like.name] = {place_of(slice.value), pieces};
    }
  }

  std::string file_;
  std::vector<SavedArray> arrays_;
  std::map<std::string, const SavedArray*> saved_;  // Used only during construction.
  std::map<std::string, Cut> cuts_;
};

}  // namespace lockstep::detail
