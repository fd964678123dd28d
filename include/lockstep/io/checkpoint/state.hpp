#pragma once

// A model and its optimizer as a checkpoint sees them: named arrays, and a few numbers.

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/data/files.hpp"
#include "lockstep/dist/detail/registry.hpp"
#include "lockstep/io/checkpoint/manifest.hpp"
#include "lockstep/io/checkpoint/parts.hpp"
#include "lockstep/io/checkpoint/slices.hpp"
#include "lockstep/io/collective_io.hpp"
#include "lockstep/nn/adapters.hpp"
#include "lockstep/optim/optimizer.hpp"

namespace lockstep::detail {

class TrainingState {
 public:
  /// How ranks hold an array: each has a shard, all have the same values, or each has its own
  /// values, of which rank 0's are saved.
  enum class Distribution : std::uint8_t { sharded, replicated, local };

  struct Array {
    SavedArray saved;
    Held held;
    Distribution distribution;
    bool counted = true;  ///< Otherwise another group of the mesh saves it.
  };

  TrainingState(const Module& model, Optimizer& optimizer) : model_(model), optimizer_(optimizer) {
    std::map<const ParameterState*, Trained*> unplaced;
    for (Trained& trained : OptimizerAccess::trained(optimizer)) {
      unplaced[&state_of(trained.parameter)] = &trained;
    }
    IslandHooks* last_islands = nullptr;
    for (const Named<Parameter>& entry : model.named_parameters()) {
      const auto trained = unplaced.extract(&state_of(entry.value));
      const std::shared_ptr<ShardState> sharded = shard_state_of(entry.value);
      IslandHooks* const islands = sharded ? sharded->islands().get() : nullptr;
      if (islands != nullptr && std::exchange(last_islands, islands) != islands) {
        islands->add_arrays();
        recipe_ = islands->recipe().empty() ? recipe_ : islands->recipe();
      }
      const bool was_trained = (!trained.empty() && trained.mapped()->steps != 0) ||
                               (islands != nullptr && !islands->arrays(entry.value).empty());
      if (is_frozen_base(adapters_.get(), entry.value) && !was_trained) {
        continue;
      }
      members_.push_back(
          {entry.name, entry.value, trained.empty() ? nullptr : trained.mapped(), islands});
    }
    if (!unplaced.empty()) {
      fail("a checkpoint names parameters by their place in the model, but ", unplaced.size(),
           " of the optimizer's are not in it. Pass a module that holds them all");
    }
  }

  /// The manifest without its arrays and parts.
  Manifest manifest(const CheckpointInfo& info) const {
    Manifest manifest;
    manifest.info = info;
    if (const std::optional<std::string> note = adapter_note()) {
      manifest.info.notes[adapter_key] = *note;
    }
    if (!recipe_.empty()) {
      manifest.info.notes[islands_key] = recipe_;
    }
    manifest.random = context().random;
    for (const LossScale* scale : OptimizerAccess::loss_scales(optimizer_)) {
      (manifest.loss_scale ? manifest.later_loss_scales.emplace_back()
                           : manifest.loss_scale.emplace()) = *scale;
    }
    manifest.rule = OptimizerAccess::groups(optimizer_).rule_name();
    manifest.groups = options();
    return manifest;
  }

  /// With `widest`, weights are as `widest_piece_of` has them, which suits only saving.
  std::vector<Array> arrays(bool widest = false) const {
    std::vector<Array> all;
    for (const Member& member : members_) {
      const Piece piece = piece_of(member.parameter);
      const Distribution distribution =
          piece.replicated ? Distribution::replicated : Distribution::sharded;
      const Piece weights = widest ? widest_piece_of(member.parameter) : piece;
      all.push_back({member.weights(),
                     {weights.range, weights.weights},
                     weights.replicated ? Distribution::replicated : distribution,
                     piece.counted});
      for (std::size_t index = 0; member.trained && index < member.trained->slots.size(); ++index) {
        const SlotState& state = member.trained->slots[index];
        all.push_back({member.state(state.slot),
                       {state.held, state.entries.at(0)},
                       state.slot.shared != 0 ? Distribution::replicated : distribution,
                       piece.counted});
      }
      for (const IslandArray& array : member.island_arrays()) {
        all.push_back({member.state(array),
                       {array.held, array.entries.at(0)},
                       Distribution::sharded,
                       array.counted});
      }
    }
    for (const Named<Tensor>& entry : model_.named_buffers()) {
      all.push_back({buffer(entry),
                     {{0, entry.value.numel()}, address_of(entry.value)},
                     Distribution::local});
    }
    return all;
  }

  /// Throws unless `manifest`, read from `file`, matches this model and this optimizer.
  void check(const Manifest& manifest, const std::string& file) const {
    check_optimizer(manifest, file + " is of another optimizer: ");
    check_slices(manifest, file);
    check_islands(manifest, file);
    const std::string other = file + " is of another model: ";
    const auto noted = manifest.info.notes.find(adapter_key);
    if (const std::optional<std::string> note = adapter_note();
        note && (noted == manifest.info.notes.end() || noted->second != *note)) {
      fail(other, "it has ",
           noted == manifest.info.notes.end() ? "no adapters" : excerpt(noted->second),
           ", but this model has ", *note);
    }
    const Reslicing resliced(manifest, model_, file);
    std::map<std::string, const SavedArray*> unclaimed;
    for (const SavedArray& array : resliced.arrays()) {
      if (!unclaimed.emplace(array.name, &array).second) {
        fail(file, " is corrupt: it has ", excerpt(array.name), " twice");
      }
    }
    const auto claim = [&](const SavedArray& here) {
      const auto saved = unclaimed.extract(here.name);
      if (saved.empty()) {
        fail(other, "it has no ", here.name);
      }
      if (summary(*saved.mapped()) != summary(here)) {
        fail(other, here.name, " is ", excerpt(summary(*saved.mapped())), " there, but ",
             summary(here), " here");
      }
    };
    for (const Member& member : members_) {
      claim(member.weights());
      for (const IslandArray& array : member.island_arrays()) {
        claim(member.state(array));
      }
      for (const SavedArray& state : possible_state(member)) {
        if (unclaimed.contains(state.name)) {  // A parameter has none before its first step.
          claim(state);
        }
      }
    }
    for (const Named<Tensor>& entry : model_.named_buffers()) {
      claim(buffer(entry));
    }
    for (const auto& entry : unclaimed) {
      // State that the options no longer use, as after momentum was set to 0, is left behind.
      if (!entry.first.starts_with("state/")) {
        fail(other, "it has ", excerpt(entry.first), ", and this model does not");
      }
    }
  }

  /// Makes room for a checkpoint that has passed `check`, and says where to read its arrays to.
  PartTargets prepare(const std::filesystem::path& checkpoint, const Manifest& manifest) const {
    const Reslicing resliced(manifest, model_, checkpoint.string());
    std::map<std::string, std::int64_t> steps;
    for (const SavedArray& array : resliced.arrays()) {
      steps[array.name] = array.steps;
    }
    for (const Member& member : members_) {
      if (member.trained != nullptr) {
        member.trained->steps = steps[member.weights().name];
        const std::vector<SavedArray> state = possible_state(member);
        std::size_t saved = 0;
        while (saved < state.size() && steps.contains(state[saved].name)) {
          ++saved;
        }
        if (saved > 0) {
          OptimizerAccess::make_slots(optimizer_, *member.trained);
        }
        while (member.trained->slots.size() > saved) {
          member.trained->slots.pop_back();
        }
      }
    }
    PartTargets targets;
    for (const Array& array : arrays()) {
      resliced.add_target(array.saved.name, array.held, targets);
    }
    return targets;
  }

  /// Restores the rest, once the arrays have been read.
  void restore(const Manifest& manifest) const {
    for (std::size_t group = 0; group < manifest.groups.size(); ++group) {
      const std::map<std::string, double>& saved = manifest.groups[group];
      const auto ratio = saved.find("lr_ratio");
      OptimizerAccess::groups(optimizer_)
          .restore_lr(group, saved.at("lr"),
                      ratio != saved.end() ? std::optional(ratio->second) : std::nullopt);
    }
    const std::vector<LossScale*> scales = OptimizerAccess::loss_scales(optimizer_);
    const std::vector<LossScale>& later = manifest.later_loss_scales;
    for (std::size_t model = 0; model < scales.size(); ++model) {
      const bool has_own = model > 0 && model <= later.size();
      *scales[model] = has_own ? later[model - 1] : manifest.loss_scale.value_or(LossScale{});
    }
    context().random = manifest.random;
  }

  /// What two arrays of one name must have in common.
  static std::string summary(const SavedArray& array) {
    return concat(describe(array.shape), ' ', array.dtype, array.frozen ? ", frozen" : "",
                  array.group ? concat(", in group ", *array.group) : "");
  }

 private:
  static constexpr const char* adapter_key = "adapters";
  static constexpr const char* islands_key = "the islands' state";

  /// Identifies the frozen base, which checkpoints leave out. Every rank started from rank 0's
  /// weights, so only that rank hashes them.
  std::optional<std::string> adapter_note() const {
    const Group* group = adapters_ ? group_of(members_.front().parameter) : nullptr;
    if (!adapters_ || (group != nullptr && group->rank() != 0)) {
      return std::nullopt;
    }
    const AdapterBase::Identity base = adapters_->base.identity();
    return concat("base ", hex_digits(base.hash),
                  base.rounded_to == BaseType::f32 ? "" : concat(" in ", name_of(base.rounded_to)),
                  " and scale ", shortest(adapters_->options.scale()));
  }

  struct Member {
    std::string name;
    Parameter parameter;
    Trained* trained;  // Null if the optimizer does not have it.
    const IslandHooks* islands;

    std::vector<IslandArray> island_arrays() const {
      return islands != nullptr ? islands->arrays(parameter) : std::vector<IslandArray>{};
    }

    SavedArray state(const IslandArray& array) const {
      return {
          .name = "state/" + name + "/" + array.name, .dtype = array.dtype, .shape = {array.size}};
    }

    SavedArray weights() const {
      return {.name = "parameter/" + name,
              .dtype = parameter.dtype(),
              .shape = packing_of(parameter).packed() ? Shape{stored_size(parameter)}
                                                      : parameter.shape(),
              .frozen = parameter.frozen(),
              .group = trained != nullptr ? std::optional(trained->group) : std::nullopt,
              .steps = trained != nullptr ? trained->steps : 0};
    }

    SavedArray state(const Slot& slot) const {
      return {.name = "state/" + name + "/" + slot.name,
              .dtype = slot.dtype,
              .shape = {entries_of(slot, {0, parameter.numel()}).size()}};
    }
  };

  static SavedArray buffer(const Named<Tensor>& entry) {
    return {
        .name = "buffer/" + entry.name, .dtype = entry.value.dtype(), .shape = entry.value.shape()};
  }

  std::vector<SavedArray> possible_state(const Member& member) const {
    std::vector<SavedArray> state;
    if (member.trained != nullptr) {
      for (const Slot& slot :
           OptimizerAccess::groups(optimizer_)
               .slots(member.trained->group, member.parameter.shape(), member.parameter.dtype())) {
        state.push_back(member.state(slot));
      }
    }
    return state;
  }

  /// Each group's options, from lines of "name = value" in which "lr" starts a group.
  std::vector<std::map<std::string, double>> options() const {
    std::vector<std::map<std::string, double>> groups;
    std::istringstream lines(OptimizerAccess::groups(optimizer_).settings());
    std::string line;
    std::getline(lines, line);  // The rule's name.
    while (std::getline(lines, line)) {
      const std::size_t equals = line.rfind(" = ");
      const std::string name = line.substr(0, equals);
      if (name == "lr") {
        groups.emplace_back();
      }
      std::from_chars(line.data() + equals + 3, line.data() + line.size(), groups.back()[name]);
    }
    for (std::size_t group = 1; group < groups.size(); ++group) {
      if (const auto ratio = OptimizerAccess::groups(optimizer_).changed_lr_ratio(group)) {
        groups[group]["lr_ratio"] = *ratio;
      }
    }
    return groups;
  }

  /// Refuses to load tensor-parallel slices into an unsplit model, which cannot place their
  /// elements.
  void check_slices(const Manifest& manifest, const std::string& file) const {
    std::size_t saved = 1;
    for (const SavedArray& array : manifest.arrays) {
      saved = std::max(saved, slices_named(array.name));
    }
    const auto is_slice = [](const Member& member) { return slices_named(member.name) > 1; };
    if (saved > 1 && std::none_of(members_.begin(), members_.end(), is_slice)) {
      fail(file, " is of a model in ", saved, " slices, but this one is whole. Split it too, ",
           "which one rank alone can do");
    }
  }

  void check_islands(const Manifest& manifest, const std::string& file) const {
    const auto noted = manifest.info.notes.find(islands_key);
    const std::string saved = noted != manifest.info.notes.end() ? noted->second : "";
    if (saved != recipe_) {
      const std::string neither = "a run without DiLoCo or compression";
      fail(file, " is of ", saved.empty() ? neither : excerpt(saved), ", but this is ",
           recipe_.empty() ? neither : recipe_);
    }
  }

  void check_optimizer(const Manifest& manifest, const std::string& other) const {
    const Manifest here = this->manifest({});
    if (manifest.rule != here.rule) {
      fail(other, "it is ", excerpt(manifest.rule), " there, but ", here.rule, " here");
    }
    if (manifest.groups.size() != here.groups.size()) {
      fail(other, "it has ", manifest.groups.size(), " parameter groups, but this one has ",
           here.groups.size(), ". Add the same groups before loading");
    }
    for (std::size_t group = 0; group < here.groups.size(); ++group) {
      for (const auto& [name, value] : here.groups[group]) {
        const auto saved = manifest.groups[group].find(name);
        const bool unset = saved == manifest.groups[group].end();
        if (name != "lr" && name != "lr_ratio" && (unset || saved->second != value)) {
          fail(other, name, " in group ", group, " is ", unset ? "unset" : shortest(saved->second),
               " there, but ", shortest(value), " here. To change it, do so after loading");
        }
      }
    }
  }

  const Module& model_;
  Optimizer& optimizer_;
  std::shared_ptr<AdapterSetup> adapters_ = adapter_setup(model_);  // Null if it has none.
  std::vector<Member> members_;
  std::string recipe_;  // Of the islands, if they keep any state.
};

}  // namespace lockstep::detail
