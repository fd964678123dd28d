#pragma once

#include <algorithm>
#include <array>
#include <numeric>

#include "lockstep/core/inline.hpp"
#include "lockstep/kernels/fold.hpp"
#include "lockstep/parallel/detail/expert_exchange.hpp"

namespace lockstep::detail {

/// Adds each row of `from` to the row of `to` that `places` names, from the first or the last.
inline void add_rows_at(const Tensor& from, const Tensor& places, const Tensor& to, bool reversed) {
  const std::size_t width = from.size(1);
  const std::span<const std::int32_t> all = places.values<std::int32_t>();
  dispatch(to.dtype(), [&]<class T>(T) {
    const T* const rows = read<T>(from);
    T* const sums = write<T>(to);
    for (std::size_t turn = 0; turn < all.size() && !dry_run(); ++turn) {
      const std::size_t row = reversed ? all.size() - 1 - turn : turn;
      T* const sum = sums + static_cast<std::size_t>(all[row]) * width;
      kernels<T>().combine(Arithmetic::add, width, {sum}, {rows + row * width}, sum);
    }
  });
}

/// Runs `expert` on all of `tokens`.
inline Tensor expert_output(const Expert& expert, const Tensor& tokens, const Tensor& weights) {
  std::vector<std::int32_t> slots(tokens.size(0));
  std::iota(slots.begin(), slots.end(), 0);
  const Tensor total = Tensor::zeros(tokens.shape(), tokens.dtype());
  return slots.empty() ? expert.pass_over(total) : expert.add_to(total, tokens, weights, slots);
}

LOCKSTEP_INLINE std::shared_ptr<CommandServer> ExpertExchange::make(ShardState& model,
                                                                    std::size_t ranks) {
  const auto exchange = std::make_shared<ExpertExchange>(model, ranks);
  for (Experts* layer : exchange->layers_) {
    layer->relay = exchange;
  }
  return exchange;
}

LOCKSTEP_INLINE ExpertExchange::ExpertExchange(ShardState& model, std::size_t ranks)
    : model_(model),
      column_(model.group().axis(ranks, model.group().size() / ranks)),
      peers_(model.group().axis(model.group().size() / ranks, 1)) {
  const Override random(context().random, context().random);
  anchor_ = Parameter({1}, Init::constant(0));
  for (const Named<Module*>& module : model.modules()) {
    if (auto* const layer = dynamic_cast<Experts*>(module.value)) {
      const Parameter& weight = layer->expert(0).first_weight();
      if (model.parts().holds(weight) && model.weights().home_of(weight).unit->served()) {
        layers_.push_back(layer);
      }
    }
  }
}

LOCKSTEP_INLINE std::size_t ExpertExchange::Loads::sum(std::size_t rank, Range some) const {
  std::size_t total = 0;
  for (std::size_t expert = some.begin; expert < some.end; ++expert) {
    total += of(rank, expert);
  }
  return total;
}

LOCKSTEP_INLINE Tensor ExpertExchange::mix(const Experts& layer, const Tensor& x,
                                           const Routing& routing) {
  Request request{
      .layer = static_cast<std::size_t>(std::ranges::find(layers_, &layer) - layers_.begin()),
      .usual_rows = routing.chosen.size()};
  std::vector<std::int32_t> slot_list;
  std::vector<std::int32_t> token_list;
  for (const std::vector<std::int32_t>& own : routing.slots()) {
    request.counts.push_back(static_cast<std::int64_t>(own.size()));
    for (const std::int32_t slot : own) {
      slot_list.push_back(slot);
      token_list.push_back(slot / static_cast<std::int32_t>(routing.weights.size(1)));
    }
  }
  const Tensor slots({slot_list.size()}, slot_list);
  const Tensor tokens({token_list.size()}, token_list);
  // `more` is the gradient of the output, in backward.
  const auto ask_for = [self = weak_from_this(), request, slots, tokens, input = x.detach(),
                        weights = routing.weights.detach()](const Tensor& more) {
    const NoGrad no_grad;
    std::vector<Tensor> columns{embedding(tokens, input),
                                embedding(slots, reshape(weights, {weights.numel(), 1}))};
    Request whole = request;
    whole.backward = more.defined();
    if (whole.backward) {
      columns.push_back(embedding(tokens, more));
    }
    whole.rows = lockstep::concat(std::exchange(columns, {}), 1);
    if (self.expired()) {
      fail("backward reached experts that are no longer sharded");
    }
    return self.lock()->ask(whole);
  };
  const Tensor total = Tensor::zeros(x.shape(), x.dtype());
  add_rows_at(ask_for({}), tokens, total, false);

  const auto backward = [ask_for, slots, tokens](const Tensor& gradient, Gradients& to) {
    const Tensor both = ask_for(gradient);
    const std::size_t width = gradient.size(1);
    if (to.wanted(0)) {
      add_rows_at(slice(both, 1, 0, width), tokens, accumulator(to, 0), true);
    }
    if (to.wanted(1)) {
      add_rows_at(slice(both, 1, width, width + 1), slots, accumulator(to, 1), true);
    }
    to.none(2);  // The owners have the experts' gradients.
  };
  bool trains = false;
  for (std::size_t expert = 0; expert < layer.size() && !trains; ++expert) {
    trains = !layer.expert(expert).trained().empty();
  }
  return record(total, {x, routing.weights, trains ? anchor_ : Tensor()}, backward);
}

LOCKSTEP_INLINE Tensor ExpertExchange::ask(const Request& request) {
  model_.channel().send({.kind = Command::Kind::serve,
                         .subject = request.layer,
                         .range = {request.backward ? 1U : 0U, request.usual_rows}});
  return exchange(request);
}

LOCKSTEP_INLINE void ExpertExchange::run_command(const Command& command) {
  const NoGrad no_grad;
  const Parameter& weight = layers_.at(command.subject)->expert(0).first_weight();
  const std::size_t inputs = command.range.begin + 1;
  exchange({.layer = command.subject,
            .backward = command.range.begin != 0,
            .rows = Tensor::empty({0, inputs * weight.size(1) + 1}, weight.dtype()),
            .usual_rows = command.range.end});
}

LOCKSTEP_INLINE ExpertExchange::Loads ExpertExchange::share_loads(const Request& request) {
  Group& all = model_.group();
  const std::size_t experts = layers_[request.layer]->size();
  Loads loads{std::vector<std::int64_t>(all.size() * (experts + 1)), experts};
  const auto own = loads.counts.begin() + static_cast<std::ptrdiff_t>(all.rank() * (experts + 1));
  if (!request.counts.empty()) {
    *std::copy(request.counts.begin(), request.counts.end(), own) = 1;
  }
  all.all_reduce_control(loads.counts, Op::sum,
                         concat("the tokens for layer ", request.layer, " of experts, in ",
                                request.backward ? "backward" : "forward"),
                         caller());
  // A plan hears from no other rank. In forward it does not even know which are busy.
  const std::size_t busy = request.backward ? model_.reducer().round().senders : all.size();
  for (std::size_t at = 0; dry_run() && at < busy * (experts + 1); ++at) {
    if (at / (experts + 1) != all.rank()) {
      loads.counts[at] = static_cast<std::int64_t>(ceil_div(request.usual_rows, experts));
    }
  }
  return loads;
}

LOCKSTEP_INLINE Tensor ExpertExchange::exchange(const Request& request) {
  const Loads loads = share_loads(request);
  std::vector<std::size_t> asked;  // Rows, by the rank of the column.
  std::vector<std::size_t> served;
  for (std::size_t row = 0; row < column_.size(); ++row) {
    asked.push_back(loads.sum(model_.group().rank(), chunk_at(loads.experts, column_.size(), row)));
    served.push_back(
        loads.sum(source(row), chunk_at(loads.experts, column_.size(), column_.rank())));
  }
  const auto all_to_all = [&](const Tensor& from, std::vector<std::size_t> sent,
                              std::vector<std::size_t> received) {
    Tensor to =
        Tensor::empty({std::reduce(received.begin(), received.end()), from.size(1)}, from.dtype());
    for (std::size_t rank = 0; rank < sent.size(); ++rank) {
      sent[rank] *= from.size(1);
      received[rank] *= from.size(1);
    }
    column_.all_to_all(Access::bytes(from), sent, Access::bytes(to), received, from.dtype(),
                       "the experts' tokens", caller());
    return to;
  };
  const Tensor results = serve(request, loads, all_to_all(request.rows, asked, served));
  return all_to_all(results, served, asked);
}

LOCKSTEP_INLINE Tensor ExpertExchange::serve(const Request& request, const Loads& loads,
                                             const Tensor& rows) {
  const Range mine = chunk_at(loads.experts, column_.size(), column_.rank());
  const std::size_t width = request.backward ? rows.size(1) / 2 : rows.size(1) - 1;
  Tensor results =
      Tensor::empty({rows.size(0), request.backward ? width + 1 : width}, rows.dtype());
  std::vector<std::size_t> next(column_.size());  // Each source's next row.
  for (std::size_t row = 1; row < next.size(); ++row) {
    next[row] = next[row - 1] + loads.sum(source(row - 1), mine);
  }
  for (std::size_t index = mine.begin; index < mine.end; ++index) {
    const Expert& expert = layers_[request.layer]->expert(index);
    Unit& unit = *model_.weights().home_of(expert.first_weight()).unit;
    bool used = false;
    for (std::size_t rank = 0; rank < model_.group().size(); ++rank) {
      used = used || loads.of(rank, index) != 0;
    }
    if (used) {
      unshard(unit);
    }
    for (std::size_t row = 0; row < next.size(); ++row) {
      const std::size_t first = std::exchange(next[row], next[row] + loads.of(source(row), index));
      const Tensor own = slice(rows, 0, first, next[row]);
      if (request.backward && loads.is_busy(source(row))) {
        paste(run_backward(expert, own), results, 0, first);
      } else if (first != next[row]) {
        paste(expert_output(expert, slice(own, 1, 0, width), slice(own, 1, width, width + 1)),
              results, 0, first);
      }
      if (request.backward) {
        reduce(unit, row);
      }
    }
    for (const Flat& flat : unit.flats()) {
      flat.weights.reshard();
    }
  }
  return results;
}

LOCKSTEP_INLINE Tensor ExpertExchange::run_backward(const Expert& expert, const Tensor& rows) {
  const std::size_t width = rows.size(1) / 2;
  Tensor gradients = Tensor::empty({rows.size(0), width + 1}, rows.dtype());
  const Override recording(graph().recording, true);
  const auto input = [&](std::size_t begin, std::size_t end) {
    return record(slice(rows, 1, begin, end), {anchor_},
                  [&gradients, begin](const Tensor& gradient, Gradients& to) {
                    paste(gradient, gradients, 1, begin);
                    to.none(0);
                  });
  };
  const Tensor tokens = input(0, width);
  const Tensor output = expert_output(expert, tokens, input(width, width + 1));
  if (output.requires_grad()) {
    const auto seed = [&](const Tensor& /*one*/, Gradients& to) {
      to.add(0, slice(rows, 1, width + 1, rows.size(1)));
    };
    BackwardPass(record(Tensor::zeros({}, rows.dtype()), {output}, seed), 1).run({});
  }
  return gradients;
}

LOCKSTEP_INLINE void ExpertExchange::unshard(Unit& unit) {
  unit.drop_prefetch();
  for (const Flat& flat : unit.flats()) {
    flat.weights.allocate();
    Group::Gathered shards = flat.weights.shards();
    shards.bounds = shards.bounds.subspan(column_.rank() * peers_.size(), peers_.size());
    peers_.all_gather(std::array{shards}, unit.policy().weight_type(),
                      "the weights of " + unit.name(), caller());
    flat.weights.widen();
  }
}

LOCKSTEP_INLINE void ExpertExchange::reduce(Unit& unit, std::size_t row) {
  const std::size_t senders = within({0, model_.reducer().round().senders},
                                     {row * peers_.size(), (row + 1) * peers_.size()})
                                  .size();
  for (Flat& flat : unit.flats()) {
    if (!flat.gradients || senders == 0) {
      continue;
    }
    FlatGradients& gradients = *flat.gradients;
    Group::ScatterInput input =
        peers_.rank() < senders ? gradients.scatter_input() : gradients.empty_scatter_input();
    input.bounds = input.bounds.subspan(column_.rank() * peers_.size(), peers_.size());
    const auto add = [&](std::size_t /*part*/, Range window, std::span<const void* const> copies) {
      gradients.add_to_sum(window, copies, false, nullptr);
    };
    peers_.exchange(std::array{input}, unit.policy().gradient_type(), senders,
                    unit.policy().options.bucket_bytes, add, "the gradients of " + unit.name(),
                    caller());
    gradients.mark_summed(false);
    gradients.release_unreduced();
  }
}

}  // namespace lockstep::detail
