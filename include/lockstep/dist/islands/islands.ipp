#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "lockstep/core/inline.hpp"
#include "lockstep/core/light/lookup.hpp"
#include "lockstep/dist/islands/islands.hpp"
#include "lockstep/kernels/fold.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Islands::Islands(ShardState& model)
    : model_(model),
      teams_(*model.groups().teams),
      store_(teams_, model.policy().options.islands, model.disk()) {}

LOCKSTEP_INLINE void Islands::run(const Models& models, const std::vector<MicroBatch>& parts,
                                  bool training, RunRounds run_rounds) {
  if (!training) {
    run_rounds(share_to_evaluate(parts.size()));
  } else {
    double total_weight = 0;
    for (const MicroBatch& part : parts) {
      total_weight += part.weight;
    }
    const LightVector<Islands*> all = taking_part(models);
    if (models.size() == 1) {
      balance();
    }
    for (Islands* one : all) {
      one->in_step_ = true;
      one->redeal(deal());
      one->add_arrays();
    }
    for (std::size_t wave = 0; wave < quota(); ++wave) {
      Share share{{}, total_weight, false};
      double own_weight = 0;
      for (std::size_t part = island_in(wave); part < parts.size(); part += deal().islands()) {
        share.micro_batches.push_back(part);
        own_weight += parts[part].weight;
      }
      if (local_steps() != nullptr) {  // The island takes a step of its own.
        share = {share.micro_batches, own_weight, true};
      }
      for (Islands* one : all) {
        one->begin_island(wave);
      }
      const auto start = std::chrono::steady_clock::now();
      try {
        run_rounds(share);
      } catch (...) {
        for (Islands* one : all) {
          one->abandon_step();
        }
        throw;
      }
      seconds_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
      passes_ += share.micro_batches.size();
      for (Islands* one : all) {
        one->end_island(wave, share);
      }
    }
  }
  for (const auto& model : models) {
    if (!model->buffers().written().empty()) {
      fail("forward writes to a buffer, which islands cannot pass on between micro-batches. ",
           "Change it with update_buffer");
    }
  }
}

LOCKSTEP_INLINE void Islands::count(MemoryBytes& total) const {
  store_.count(total);
  sum_.count(total);
  for (const Stash& one : stashes_) {
    one.entries.count(total);
  }
}

LOCKSTEP_INLINE void Islands::redeal(const Deal& deal) {
  if (deal.quotas() != this->deal().quotas()) {
    stashes_.clear();
    store_.redeal(deal);
  }
}

LOCKSTEP_INLINE void Islands::abandon_step() {
  in_step_ = false;
  // A team of several has failed for good, and would only throw another error here.
  if (model_.group().size() == 1 && !model_.groups().divides_model()) {
    model_.scheduler().clean_up();
    model_.reducer().discard();
    abandon_island();
  }
}

LOCKSTEP_INLINE void Islands::add_residuals(const ParameterSpan& span, bool counted) {
  for (std::size_t island = 0; island < deal().islands(); ++island) {
    residual(island, span, counted);
  }
}

LOCKSTEP_INLINE Address Islands::add_to_residual(std::size_t wave, const ParameterSpan& span,
                                                 Address values) {
  const Address kept = residual(island_in(wave), span, false).at(0);
  for_each_pair(values, kept, span.range.size(), false,
                [](std::byte* fresh, std::byte* old, std::size_t count) {
                  add_values(old, fresh, old, DType::float32, count);
                });
  return kept;
}

LOCKSTEP_INLINE Buffer Islands::residual(std::size_t island, const ParameterSpan& span,
                                         bool counted) {
  return store_.entries(island, span.parameter,
                        {"residual", DType::float32, span.parameter.numel(), span.range, counted});
}

LOCKSTEP_INLINE IslandMessage Islands::stash(std::size_t wave, const ParameterSpans& spans,
                                             const IslandMessage& message) {
  std::size_t size = 0;
  for (const ParameterSpan& span : spans) {
    size += span.range.size();
  }
  while (stashes_.size() <= wave) {
    stashes_.push_back({});
  }
  if (Stash& own = stashes_[wave]; own.size < size) {
    own = {{size, model_.policy().gradient_type(), Category::grads, model_.disk()}, size};
  }
  IslandMessage copy;
  Address next = stashes_[wave].entries.at(0);
  for (std::size_t span = 0; span < spans.size(); ++span) {
    copy_entries(message[span], copy.push_back(next), spans[span].range.size());
    next = next + spans[span].range.size();
  }
  return copy;
}

LOCKSTEP_INLINE LightVector<Islands*> Islands::taking_part(const Models& models) {
  LightVector<Islands*> found;
  for (const auto& model : models) {
    model->reducer().update_trainable();
    const std::vector<Parameter>& parameters = model->parts().parameters();
    if (model.get() == &model_ ||
        any_where(parameters, [](const Parameter& one) { return !one.frozen(); })) {
      found.push_back(static_cast<Islands*>(model->islands().get()));
    }
  }
  if (found.size() > 1 &&
      any_where(found, [](Islands* one) { return one->local_steps() != nullptr; })) {
    fail("DiLoCo trains one model, so any other that is sharded over its ranks must be frozen");
  }
  return found;
}

LOCKSTEP_INLINE Share Islands::share_to_evaluate(std::size_t micro_batches) const {
  Share share;
  for (std::size_t part = 0; part < micro_batches; ++part) {
    if (part / model_.group().size() % teams_.size() == teams_.rank()) {
      share.micro_batches.push_back(part);
    }
  }
  return share;
}

LOCKSTEP_INLINE void Islands::balance() {
  const std::size_t teams = teams_.size();
  if (teams == 1 || deal().islands() == teams || model_.groups().divides_model() || dry_run()) {
    return;
  }
  if (steps_ == 1) {
    seconds_ = 0;
    passes_ = 0;
  }
  if (steps_++ != next_comparison_) {
    return;
  }
  next_comparison_ += std::min<std::size_t>(next_comparison_, 100);

  // In an uneven deal a team also keeps a gradient for each island but its last.
  std::size_t gradient_bytes = 0;
  for (const Parameter& parameter : model_.parts().parameters()) {
    gradient_bytes += parameter.frozen() ? 0 : parameter.numel() * size_of(parameter.dtype());
  }
  const bool stashes_more = !compresses() && local_steps() == nullptr;
  const std::size_t even = Deal(deal().islands(), teams).quotas()[teams_.rank()];
  const std::size_t spare = model_.policy().options.spare_memory;
  const std::size_t most =
      (stashes_more ? 1 : even) +
      std::min(spare / (gradient_bytes + store_.island_bytes() + 1), deal().islands());

  // Each team's nanoseconds for a micro-batch, and then how many islands it cannot take. Last is
  // whether any has worked for long enough to tell its speed from a pause.
  std::vector<std::int64_t> words(2 * teams + 1);
  words.back() = seconds_ > 0.5 ? 1 : 0;
  words[teams_.rank()] = static_cast<std::int64_t>(
      1e9 * seconds_ / static_cast<double>(std::max<std::size_t>(passes_, 1)));
  words[teams + teams_.rank()] = static_cast<std::int64_t>(
      deal().islands() - std::min(spare == 0 ? 1 : most, deal().islands()));
  model_.groups().all_data().all_reduce_control(words, Op::max, "the teams' speeds", caller());
  if (words.back() == 0) {
    return;
  }
  seconds_ = 0;
  passes_ = 0;
  std::vector<double> times;
  std::vector<std::size_t> limits;
  for (std::size_t team = 0; team < teams; ++team) {
    times.push_back(static_cast<double>(words[team]));
    limits.push_back(deal().islands() - static_cast<std::size_t>(words[teams + team]));
  }
  if (const std::optional<Deal> quicker = deal().quicker(times, limits)) {
    redeal(*quicker);
  }
}

}  // namespace lockstep::detail
