#pragma once

#include <algorithm>
#include <cmath>
#include <sstream>
#include <unordered_set>

#include "lockstep/core/inline.hpp"
#include "lockstep/nn/adapters.hpp"
#include "lockstep/nn/expert_matrix.hpp"
#include "lockstep/nn/glob.hpp"
#include "lockstep/nn/task_head.hpp"

namespace lockstep {

LOCKSTEP_INLINE double AdapterOptions::scale() const {
  const auto size = static_cast<double>(rank);
  return alpha_or_default() / (rank_stabilized ? std::sqrt(size) : size);
}

namespace detail {

LOCKSTEP_INLINE const std::shared_ptr<AdapterSetup>& AdapterAccess::setup(const Linear& layer) {
  return layer.adapter_setup_;
}

LOCKSTEP_INLINE void AdapterAccess::attach(Linear& layer,
                                           const std::shared_ptr<AdapterSetup>& setup) {
  const bool out_in = layer.layout_ == WeightLayout::out_in;
  const std::size_t in = layer.weight.size(out_in ? 1 : 0);
  const std::size_t rank = setup->options.rank;
  const auto* const in_expert = dynamic_cast<const ExpertMatrix*>(&layer);
  layer.adapter_a_ = in_expert != nullptr && in_expert->gate != nullptr
                         ? in_expert->gate->adapter_a_
                         : scaled_by_fan_in({rank, in}, in);
  layer.adapter_b_ = Parameter({layer.weight.size(out_in ? 0 : 1), rank}, Init::constant(0));
  layer.adapter_a_.to(layer.weight.dtype());
  layer.adapter_b_.to(layer.weight.dtype());
  layer.adapter_scale_ = setup->options.scale();
  layer.adapter_dropout_ = setup->options.dropout;
  layer.adapter_ops_ = &low_rank_ops;
  layer.adapter_setup_ = setup;
}

LOCKSTEP_INLINE void AdapterAccess::set_dropout(Linear& layer, double probability) {
  layer.adapter_dropout_ = layer.adapter_setup_->options.dropout = probability;
}

inline void collect_linear_layers(const Module& module, const std::string& name,
                                  std::unordered_set<const Module*>& seen,
                                  std::vector<Named<Linear*>>& found) {
  if (!seen.insert(&module).second) {
    return;
  }
  // A module's children are mutable through it, and so is the root for those who may change it.
  if (auto* layer = dynamic_cast<Linear*>(const_cast<Module*>(&module))) {
    found.push_back({name, layer});
  }
  for (const auto& child : ModuleAccess::children(module)) {
    const char* dot = name.empty() || child.name.empty() ? "" : ".";
    collect_linear_layers(*child.value, name + dot + child.name, seen, found);
  }
}

LOCKSTEP_INLINE std::vector<Named<Linear*>> linear_layers(const Module& model) {
  std::vector<Named<Linear*>> found;
  std::unordered_set<const Module*> seen;
  collect_linear_layers(model, "", seen, found);
  return found;
}

LOCKSTEP_INLINE std::vector<Named<Linear*>> adapted_layers(const Module& model) {
  std::vector<Named<Linear*>> found = linear_layers(model);
  std::erase_if(found,
                [](const Named<Linear*>& layer) { return !AdapterAccess::setup(*layer.value); });
  return found;
}

LOCKSTEP_INLINE std::shared_ptr<AdapterSetup> adapter_setup(const Module& model) {
  const std::vector<Named<Linear*>> layers = adapted_layers(model);
  return layers.empty() ? nullptr : AdapterAccess::setup(*layers.front().value);
}

LOCKSTEP_INLINE std::vector<Parameter> trained_token_rows(const Module& model) {
  std::vector<Parameter> found = model.parameters();
  std::erase_if(found,
                [](const Parameter& each) { return !each.name().ends_with(token_rows_name); });
  return found;
}

LOCKSTEP_INLINE bool is_frozen_base(const AdapterSetup* setup, const Parameter& parameter) {
  return setup != nullptr && parameter.frozen() && setup->base.contains(parameter);
}

LOCKSTEP_INLINE AdapterParameters::AdapterParameters(const Module& model) {
  for (const Named<Linear*>& layer : adapted_layers(model)) {
    const std::string prefix = layer.name.empty() ? "" : layer.name + ".";
    add_parameter(prefix + "lora_A.weight", AdapterAccess::a(*layer.value));
    add_parameter(prefix + "lora_B.weight", AdapterAccess::b(*layer.value));
  }
  for (const auto& [name, parameter] : model.named_parameters()) {
    if (name.ends_with(token_rows_name)) {
      add_parameter(name, parameter);
    }
  }
  for (const Named<Linear*>& layer : linear_layers(model)) {
    if (is_task_head(*layer.value)) {
      add_parameter(layer.name + ".weight", layer.value->weight);
      add_parameter(layer.name + ".bias", layer.value->bias);
    }
  }
}

inline constexpr const char* usual_targets = "all-linear";  // PEFT's name for them.

/// A target may list several, with commas between them.
inline std::vector<std::string> split_targets(const std::vector<std::string>& given) {
  std::vector<std::string> targets;
  for (const std::string& list : given) {
    std::istringstream parts(list + ',');
    for (std::string part; std::getline(parts, part, ',');) {
      targets.push_back(part);
    }
  }
  return given.empty() ? std::vector<std::string>{usual_targets} : targets;
}

inline bool selects(const std::string& target, const Named<Linear*>& layer) {
  return target == usual_targets
             ? !matches_glob("lm_head", layer.name) && !is_in_expert(*layer.value)
             : matches_glob(target, layer.name);
}

/// PEFT adapts all the experts of a layer as two tensors, and without dropout.
inline void check_expert_targets(const Module& model, const std::vector<Named<Linear*>>& layers,
                                 double dropout) {
  std::unordered_set<const Linear*> chosen;
  std::unordered_set<std::string> lists;
  for (const Named<Linear*>& layer : layers) {
    if (is_in_expert(*layer.value)) {
      chosen.insert(layer.value);
      lists.insert(list_of_expert(layer.name));
    }
  }
  if (!lists.empty() && dropout != 0) {
    fail("adapters on experts can have no dropout, since PEFT could not load them");
  }
  for (const Named<Linear*>& layer : linear_layers(model)) {
    if (is_in_expert(*layer.value) && lists.contains(list_of_expert(layer.name)) &&
        !chosen.contains(layer.value)) {
      fail("the experts of a layer take adapters all together, but the targets leave out ",
           layer.name, ". The target \"experts\" has them all");
    }
  }
}

inline std::string describe_names(const std::vector<Named<Linear*>>& layers) {
  if (layers.empty()) {
    return "The model has none";
  }
  std::vector<std::string> ends;
  std::string text = "They have names such as " + layers.front().name + ", which end in";
  for (const Named<Linear*>& layer : layers) {
    const std::string end = layer.name.substr(layer.name.rfind('.') + 1);
    if (ends.size() < 16 && std::find(ends.begin(), ends.end(), end) == ends.end()) {
      text += (ends.empty() ? " " : ", ") + end;
      ends.push_back(end);
    }
  }
  return text;
}

LOCKSTEP_INLINE void add_token_rows(Module& model, const TokenLists& tokens) {
  if (tokens.embedding.empty() && tokens.head.empty()) {
    return;
  }
  const HasTokenLayers::Layers layers = token_layers_of(model);
  if (AdapterAccess::setup(layers.head) &&
      (!tokens.head.empty() || layers.head.weight.is(layers.embedding.weight))) {
    fail("lm_head cannot have both an adapter and trained rows. Leave it out of the targets");
  }
  adapter_setup(model)->rows = attach_token_rows(model, tokens);
}

LOCKSTEP_INLINE void attach_adapters(Module& model, const std::vector<Named<Linear*>>& layers,
                                     const AdapterOptions& options) {
  if (options.rank == 0 || options.rank > AdapterOptions::most_rank ||
      !(options.alpha_or_default() > 0 && options.alpha_or_default() <= 3e38)) {
    fail("an adapter needs a rank from 1 to ", AdapterOptions::most_rank,
         " and an alpha above 0 that is finite in float32, but they are ", options.rank, " and ",
         options.alpha_or_default());
  }
  checked_probability("an adapter's dropout", options.dropout);
  check_expert_targets(model, layers, options.dropout);
  if (adapter_setup(model)) {
    fail("this model has adapters already. Train those, or merge them with export_model first");
  }
  if (layers.empty()) {
    fail("this model has no Linear layer that could take an adapter");
  }
  std::vector<Parameter> base = model.parameters();
  for (const Parameter& parameter : base) {
    if (state_of(parameter).slice) {
      fail("cannot add adapters: ", parameter.name(), " is split for tensor parallelism");
    }
    if (!state_of(parameter).owner.expired()) {
      fail("cannot add adapters now: ", parameter.name(), " is sharded. Add them before sharding");
    }
  }
  model.freeze();
  for (const Named<Linear*>& layer : linear_layers(model)) {
    if (is_task_head(*layer.value)) {
      layer.value->freeze(false);
    }
  }
  std::erase_if(base, [](const Parameter& parameter) { return !parameter.frozen(); });
  const auto setup = std::make_shared<AdapterSetup>(AdapterSetup{options, AdapterBase(base)});
  for (const Named<Linear*>& layer : layers) {
    AdapterAccess::attach(*layer.value, setup);
  }
}

LOCKSTEP_INLINE bool has_adapters(const Module& model) {
  return adapter_setup(model) != nullptr;
}

}  // namespace detail

LOCKSTEP_INLINE void add_adapters(Module& model, const AdapterOptions& options) {
  std::vector<Named<Linear*>> all = detail::linear_layers(model);
  std::erase_if(all,
                [](const Named<Linear*>& layer) { return detail::is_task_head(*layer.value); });
  const std::vector<std::string> targets = detail::split_targets(options.targets);
  for (const std::string& target : targets) {
    if (std::none_of(all.begin(), all.end(),
                     [&](const Named<Linear*>& layer) { return detail::selects(target, layer); }) &&
        !options.targets.empty()) {
      throw detail::UnmatchedGlob(target + " matches no linear layer. " +
                                  detail::describe_names(all));
    }
  }
  std::vector<Named<Linear*>> chosen = all;
  std::erase_if(chosen, [&](const Named<Linear*>& layer) {
    return std::none_of(targets.begin(), targets.end(),
                        [&](const std::string& target) { return detail::selects(target, layer); });
  });
  detail::attach_adapters(model, chosen, options);
  detail::add_token_rows(model, {options.tokens, options.tokens});
}

LOCKSTEP_INLINE void set_adapter_dropout(Module& model, double probability) {
  detail::checked_probability("an adapter's dropout", probability);
  detail::check_expert_targets(model, detail::adapted_layers(model), probability);
  for (const Named<Linear*>& layer : detail::adapted_layers(model)) {
    detail::AdapterAccess::set_dropout(*layer.value, probability);
  }
}

LOCKSTEP_INLINE AdaptersOff::AdaptersOff(Module& model) {
  const std::shared_ptr<detail::AdapterSetup> setup = detail::adapter_setup(model);
  base_is_fixed_ = setup && std::ranges::none_of(model.parameters(), [&](const Parameter& each) {
                     return !each.frozen() && setup->base.contains(each);
                   });
  for (const Named<Linear*>& layer : detail::adapted_layers(model)) {
    layers_.emplace_back(detail::AdapterAccess::is_off(*layer.value), true);
  }
  for (const Named<Module*>& module : detail::named_modules(model)) {
    if (auto* const of_tokens = dynamic_cast<detail::HasTokenLayers*>(module.value)) {
      rows_.emplace_back(of_tokens->token_layers().embedding_rows, detail::TokenRows{});
      rows_.emplace_back(of_tokens->token_layers().head_rows, detail::TokenRows{});
    }
  }
}

}  // namespace lockstep
