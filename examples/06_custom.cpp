// 6. Your own op, layer and optimizer, under stage 3.
//
// None of the three mentions ranks or shards. A layer's parameters are gathered whenever it is
// called, and again for its backward pass. An optimizer is a rule that is shown runs of elements.

#include <cstdio>
#include <string_view>
#include <vector>

#include "lockstep/lockstep.hpp"
#include "lockstep/nn/gradient_check.hpp"
#include "tutorial.hpp"

using namespace lockstep;

namespace {

/// An op in Eigen: x + a * x * x, with one `a` for each column. The first function assigns the
/// output, and the second turns the output's gradient into the inputs'. Each tensor arrives as an
/// Eigen array of two dimensions, so `a` is one row.
Tensor bend(const Tensor& input, const Tensor& curve) {
  return eigen_op(
      {input, curve}, input.shape(),
      [](const auto& x, const auto& a, auto& y) { y = x + x.square().rowwise() * a.row(0); },
      [](const auto& x, const auto& a, const auto& dy, auto& dx, auto& da) {
        dx = dy * (1 + 2 * (x.rowwise() * a.row(0)));
        da = (dy * x.square()).colwise().sum();
      });
}

/// A layer. It registers what it owns, and uses it only inside `forward`.
struct Bent : Module {
  Bent(std::size_t in, std::size_t out)
      : inner(add_module<Linear>("inner", in, out)),
        curve(add_parameter("curve", Parameter({out}, Init::uniform(-0.5, 0.5)))) {}

  Tensor forward(const Tensor& x) override { return tanh(bend(inner(x), curve)); }

  Linear& inner;
  Parameter& curve;
};

/// An update rule: step by the sign of a running mean of the gradient.
struct SignRule {
  static constexpr std::string_view name = "Sign";
  struct Options {
    double lr = 1e-3;
    double beta = 0.9;
  };

  /// The state to keep for one parameter. It is sharded, offloaded and saved for you.
  static std::vector<Slot> slots(const Options& /*options*/, const Shape& /*shape*/, DType dtype) {
    return {{"mean", dtype}};
  }

  template <class T>
  static void update(const Options& options, Update<T>& update) {
    update.each([&](const Window<T>& window) {
      T* const mean = window.state(0);
      for (std::size_t index = 0; index < window.range.size(); ++index) {
        mean[index] += static_cast<T>(1 - options.beta) * (window.grads[index] - mean[index]);
        window.weights[index] -= static_cast<T>(mean[index] > 0 ? options.lr : -options.lr);
      }
    });
  }
};
using Sign = PlainOptimizer<SignRule>;

struct Model : Sequential {
  Model() {
    add<Bent>(2, 24);
    add<Bent>(24, 24);
    add<Linear>(24, 1);
  }
};

/// Gives the loss at every step.
std::vector<double> train(Module& model, Optimizer& optimizer) {
  const Schedule schedule{.lr = 1e-2, .steps = 200};
  std::vector<double> losses;
  for (std::size_t step = 0; step < schedule.steps; ++step) {
    losses.push_back(accumulate(model, split_batch(48, 8), [&](const MicroBatch& samples) {
      return tutorial::loss_on(model, step, samples);
    }));
    optimizer.set_lr(schedule(step));
    optimizer.step();
  }
  return losses;
}

/// Throws unless `bend`'s backward agrees with finite differences.
void check_backward() {
  const Parameter x({3, 4}, Init::normal(0, 1));
  const Parameter a({4}, Init::normal(0, 1));
  check_gradients({x, a}, [&] { return bend(x, a); });
}

void lesson() {
  Model model;
  Sign optimizer(model);
  const std::vector<double> alone = train(model, optimizer);

  std::vector<std::vector<double>> ranks(3);
  launch(3, [&](auto& comm) {
    Model sharded;
    ZeroOptimizer<Sign, 3> sharded_optimizer(sharded, comm);
    ranks[comm.rank()] = train(sharded, sharded_optimizer);
  });

  std::printf("step  loss on one thread  loss at stage 3 on 3 ranks\n");
  for (std::size_t step = 0; step < alone.size(); step += 33) {
    std::printf("%4zu  %18.9f  %26.9f\n", step, alone[step], ranks[0][step]);
  }
  std::printf("\n");
  check_backward();
  tutorial::claim(alone.back() < alone.front() / 20, "the model learns");
  tutorial::claim(ranks[0] == alone, "stage 3 gives the same loss at every step, to the last bit");
}

}  // namespace

int main() {
  return tutorial::run(lesson);
}
