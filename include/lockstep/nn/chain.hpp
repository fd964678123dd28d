#pragma once

// A model whose forward pass is a chain of links, each of which reads only what the one before it
// gave. A pipeline can cut such a model between any two links.

#include <cstddef>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/nn/module.hpp"

namespace lockstep::detail {

/// All that is needed to form one micro-batch's gradient of a language model's head.
struct HeadPass {
  Tensor input{};
  Tensor targets{};
  Tensor loss_gradient{};
};

/// The links that one rank of a pipeline runs, and its way to its neighbours.
class Stage {
 public:
  Stage(Range own_links, std::vector<Parameter> tied)
      : links(own_links), tied_head(std::move(tied)) {}
  virtual ~Stage() = default;

  /// Precedes a pass, with what this stage's caller gave the model.
  virtual void begin(const Tensor& /*input*/) {}
  /// The output of the stage before.
  virtual Tensor receive() = 0;
  /// Hands `output` to the next stage, and throws `StageEnd`.
  [[noreturn]] virtual void send(const Tensor& output) = 0;
  /// Runs `body`, which goes through the chain once. See `Chain::through_stages`.
  virtual Tensor call(const std::function<Tensor()>& body, bool on_every_stage) = 0;
  /// Has `pass` go from the last stage, after this micro-batch's backward pass, to the first stage,
  /// before its own. Every stage calls it.
  virtual void send_back(std::shared_ptr<HeadPass> pass) = 0;

  const Range links;
  /// The parameters of the chain's head, if the first link has them all and no other link has any.
  const std::vector<Parameter> tied_head;
};

/// Leaves the loss function on every stage but the last, since the rest of it is that stage's work.
/// It is no `std::exception`, so that a handler of errors lets it pass.
struct StageEnd {
  Tensor root;  ///< A scalar from which this stage's backward pass starts.
};

class Chain {
 public:
  using Links = std::vector<std::vector<Module*>>;

  virtual ~Chain() = default;

  /// The modules that each link calls. Whatever follows the last link belongs to it.
  virtual Links chain_links() = 0;
  /// The layer in the last link whose loss the first stage can run again; see models/tied_head.hpp.
  virtual Module* chain_head() { return nullptr; }

  /// Passes `x` through `link(0, x)` to `link(count - 1, x)`, or through this stage's share of
  /// them.
  Tensor run_links(Tensor x, std::size_t count,
                   const std::function<Tensor(std::size_t, const Tensor&)>& link) const {
    const std::shared_ptr<Stage> stage = pipeline_stage.lock();
    const Range mine = stage ? stage->links : Range{0, count};
    if (stage && graph().intercept) {
      fail("a pipelined model cannot be recomputed as a whole. Call set_recompute on its layers");
    }
    if (stage) {
      stage->begin(x);
    }
    if (mine.begin > 0) {
      x = stage->receive();
    }
    for (std::size_t index = mine.begin; index < mine.end; ++index) {
      x = link(index, x);
    }
    if (mine.end < count) {
      stage->send(x);
    }
    return x;
  }

  /// Surrounds each use of `run_links`. In a step only the last stage returns, unless the result is
  /// wanted `on_every_stage`. Outside a step it always is.
  Tensor through_stages(const std::function<Tensor()>& body, bool on_every_stage = false) const {
    const std::shared_ptr<Stage> stage = pipeline_stage.lock();
    return stage ? stage->call(body, on_every_stage) : body();
  }

  std::weak_ptr<Stage> pipeline_stage;  ///< Set while the model is cut into stages.
};

}  // namespace lockstep::detail
