// DDP and the three stages against a network that is written in Eigen alone, and what a sharded
// model does with Eigen's ops and values.

#include <array>
#include <cmath>

#include "lockstep/lockstep.hpp"
#include "support/catch.hpp"
#include "support/temp_folder.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing::sharded_eigen {

using Eigen::ArrayXXd;
using Eigen::MatrixXd;

constexpr int batch = 12;
constexpr int steps = 5;
constexpr SGD::Options sgd{.lr = 0.1, .momentum = 0.9, .weight_decay = 0.01};
constexpr AdamW::Options adamw{
    .lr = 0.05, .beta1 = 0.8, .beta2 = 0.95, .eps = 1e-6, .weight_decay = 0.1};

MatrixXd drawn(Eigen::Index rows, Eigen::Index columns, std::uint64_t seed) {
  MatrixXd values(rows, columns);
  for (Eigen::Index at = 0; at < values.size(); ++at) {
    values(at) = 2 * Random(seed).uniform(static_cast<std::uint64_t>(at)) - 1;
  }
  return values;
}

MatrixXd inputs_at(int step) {
  return drawn(batch, 5, 100 + step);
}

MatrixXd targets_at(int step) {
  return drawn(batch, 3, 200 + step);
}

/// The weight and bias of each layer of `tanh(x * w0^T + b0) * w1^T + b1`. A bias is one row.
using Weights = std::array<MatrixXd, 4>;

Weights first_weights() {
  return {drawn(7, 5, 1), drawn(1, 7, 2), drawn(3, 7, 3), drawn(1, 3, 4)};
}

/// Of the mean squared error.
Weights gradients(const Weights& w, const MatrixXd& x, const MatrixXd& targets) {
  const MatrixXd ones = MatrixXd::Ones(x.rows(), 1);
  const MatrixXd hidden = MatrixXd(x * w[0].transpose() + ones * w[1]).array().tanh();
  const MatrixXd y = hidden * w[2].transpose() + ones * w[3];
  const MatrixXd dy = (y - targets) * (2.0 / static_cast<double>(y.size()));
  const MatrixXd dz = MatrixXd(dy * w[2]).array() * (1 - hidden.array().square());
  return {dz.transpose() * x, ones.transpose() * dz, dy.transpose() * hidden,
          ones.transpose() * dy};
}

Weights trained_in_eigen(bool with_adamw) {
  Weights w = first_weights();
  std::array<ArrayXXd, 4> first;
  std::array<ArrayXXd, 4> second;
  for (int step = 1; step <= steps; ++step) {
    const Weights all = gradients(w, inputs_at(step), targets_at(step));
    for (std::size_t at = 0; at < w.size(); ++at) {
      const ArrayXXd g = all[at];
      ArrayXXd& m = first[at];
      ArrayXXd& v = second[at];
      if (step == 1) {
        m = v = ArrayXXd::Zero(g.rows(), g.cols());
      }
      if (with_adamw) {
        m = adamw.beta1 * m + (1 - adamw.beta1) * g;
        v = adamw.beta2 * v + (1 - adamw.beta2) * g.square();
        const ArrayXXd root = (v / (1 - std::pow(adamw.beta2, step))).sqrt() + adamw.eps;
        w[at] *= 1 - adamw.lr * adamw.weight_decay;
        w[at].array() -= adamw.lr / (1 - std::pow(adamw.beta1, step)) * m / root;
      } else {
        m = sgd.momentum * m + g + sgd.weight_decay * w[at].array();
        w[at].array() -= sgd.lr * m;
      }
    }
  }
  return w;
}

struct Network : Sequential {
  Network() {
    add<Linear>(5, 7);
    add<Tanh>();
    add<Linear>(7, 3);
    to(DType::float64);
  }

  void assign(const Weights& values) const {
    for (std::size_t at = 0; const Parameter& parameter : parameters()) {
      parameter.assign(reshape(values.at(at++), parameter.shape()));
    }
  }
};

/// The largest difference between the model's weights and `expected`.
double gap_to(const Weights& expected, const Network& model, Optimizer& optimizer) {
  double largest = 0;
  for (std::size_t at = 0; const Parameter& parameter : model.parameters()) {
    const Tensor wanted = reshape(expected.at(at++), parameter.shape());
    largest = std::max(largest, gap(optimizer.weights(parameter), wanted));
  }
  return largest;
}

/// Each rank takes an equal share of the batch. `ddp` is null under ZeRO.
void train_by_hand(Network& model, Optimizer& optimizer, Comm<Threads>& comm, DDP* ddp) {
  const auto share = static_cast<Eigen::Index>(batch / comm.size());
  const auto first = static_cast<Eigen::Index>(comm.rank()) * share;
  for (int step = 1; step <= steps; ++step) {
    optimizer.zero_grad();
    mse_loss(model(inputs_at(step).middleRows(first, share)),
             targets_at(step).middleRows(first, share))
        .backward();
    if (ddp != nullptr) {
      ddp->sync_grads();
    }
    optimizer.step();
  }
}

/// Stage 0 is DDP. Only rank 0 starts from the reference's weights.
template <class Opt>
Numbers gaps_after_training(int world, int stage, const typename Opt::Options& options,
                            const Weights& expected) {
  Numbers gaps(world, 1);
  launch(world, [&](Comm<Threads>& comm) {
    Network model;
    if (comm.rank() == 0) {
      model.assign(first_weights());
    }
    if (stage == 0) {
      DDP ddp(model, comm);
      Opt optimizer(model, options);
      train_by_hand(model, optimizer, comm, &ddp);
      gaps[comm.rank()] = gap_to(expected, model, optimizer);
    } else {
      ShardedOptimizer<Opt> optimizer(stage, model, comm, options);
      train_by_hand(model, optimizer, comm, nullptr);
      gaps[comm.rank()] = gap_to(expected, model, optimizer);
    }
  });
  return gaps;
}

TEST_CASE("DDP and each stage end where a network in plain Eigen does, with SGD and AdamW") {
  const int world = GENERATE(2, 3, 4);
  const int stage = GENERATE(0, 1, 2, 3);
  CAPTURE(world, stage);
  for (const double off : gaps_after_training<SGD>(world, stage, sgd, trained_in_eigen(false))) {
    CHECK(off < 1e-12);
  }
  for (const double off : gaps_after_training<AdamW>(world, stage, adamw, trained_in_eigen(true))) {
    CHECK(off < 1e-12);
  }
}

TEST_CASE("a sharded model trains from the values that are assigned to it") {
  const int stage = GENERATE(0, 1, 2, 3);
  const bool offloaded = GENERATE(false, true);
  CAPTURE(stage, offloaded);
  const TempFolder folder;
  const Weights expected = trained_in_eigen(false);
  Numbers gaps(3, 1);
  launch(3, [&](Comm<Threads>& comm) {
    Network model;
    ShardOptions options;
    options.offload = offloaded && stage > 0 ? folder.path().string() : "";
    ShardedOptimizer<SGD> optimizer(stage, model, comm, sgd, options);
    model.assign(first_weights());
    train_by_hand(model, optimizer, comm, nullptr);
    gaps[comm.rank()] = gap_to(expected, model, optimizer);
  });
  CHECK(*std::max_element(gaps.begin(), gaps.end()) < 1e-12);
}

TEST_CASE("assigned values reach the master and the 16-bit weights, and a pipeline's stages") {
  const int stage = GENERATE(0, 1, 3);
  const bool pipeline = GENERATE(false, true);
  CAPTURE(stage, pipeline);
  const Weights values = first_weights();
  const auto loss_of = [](Module& model, DType dtype) {
    return accumulate(model, split_batch(2, 1), [&](const MicroBatch& /*part*/) {
      return mean(model(Tensor(inputs_at(1)).copy(dtype)));
    });
  };
  Network alone;
  alone.assign(values);
  const double expected = loss_of(alone, DType::float64);
  Numbers gaps(2, 1);
  Numbers losses(2);
  launch(2, [&](Comm<Threads>& comm) {
    Network model;
    model.to(DType::float32);
    Mesh mesh(comm, {.pipeline = pipeline ? 2 : 1});
    const ShardedModel sharded =
        shard(model, mesh, {.stage = stage, .options = {.precision = Precision::bf16}});
    SGD optimizer(model, sgd);
    model.assign(values);
    gaps[comm.rank()] = gap_to(values, model, optimizer);
    losses[comm.rank()] = loss_of(model, DType::float32);
  });
  CHECK(std::max(gaps[0], gaps[1]) < 1e-7);
  CHECK(losses[0] == Approx(expected).margin(0.01));
}

TEST_CASE("a parameter that was gathered stays so when it is assigned to") {
  std::vector<Numbers> seen(2);
  launch(2, [&](Comm<Threads>& comm) {
    const Parameter w(Eigen::Vector3d(1, 2, 3));
    ZeroOptimizer<SGD, 3> optimizer({w}, comm);
    optimizer.gather();
    w.assign(2 * w.array<double>().reverse());
    seen[comm.rank()] = w.to_vector();
  });
  CHECK(seen == std::vector(2, Numbers{6, 4, 2}));
}

TEST_CASE("a frozen parameter refuses values once it is sharded") {
  const auto program = [](Comm<Threads>& comm) {
    Network model;
    model.parameters()[0].freeze();
    const ZeroOptimizer<SGD, 3> optimizer(model, comm);
    model.parameters()[0].assign(MatrixXd::Zero(7, 5));
  };
  CHECK_THROWS_WITH(launch(2, program), contains("which is frozen"));
}

TEST_CASE("a sharded parameter refuses values that differ between ranks, or come within a step") {
  const auto with_model = [](const std::function<void(Network&, double rank)>& body) {
    launch(2, [&](Comm<Threads>& comm) {
      Network model;
      const ZeroOptimizer<SGD, 2> optimizer(model, comm);
      body(model, static_cast<double>(comm.rank()));
    });
  };
  const auto differing = [](Network& model, double rank) {
    model.parameters()[0].assign(MatrixXd::Constant(7, 5, rank));
  };
  const auto within = [](Network& model, double /*rank*/) {
    accumulate(model, split_batch(2, 1), [&](const MicroBatch& /*part*/) {
      model.assign(first_weights());
      return mean(model(inputs_at(1)));
    });
  };
  CHECK_THROWS_WITH(with_model(differing), contains("0.weight gets values"));
  CHECK_THROWS_WITH(with_model(within), contains("between steps"));
}

/// Scales its input by the sum of a parameter, whose rounding in Eigen depends on its address.
struct Summing : Module {
  Parameter& shift = add_parameter("shift", Parameter({1}, Init::constant(0.1)));
  Parameter& terms = add_parameter("terms", Parameter({301}, Init::normal(0, 0.1)));
  int calls = 0;

  Tensor forward(const Tensor& input) override {
    const auto scale = [this](const auto& x, const auto& t, auto& y) {
      ++calls;
      y = x * t.sum();
    };
    const auto scale_back = [this](const auto& x, const auto& t, const auto& dy, auto& dx,
                                   auto& dt) {
      ++calls;
      dx = dy * t.sum();
      dt = Eigen::ArrayXf::Constant(t.size(), (dy * x).sum());
    };
    return tanh(eigen_op<float>({input, terms}, input.shape(), scale, scale_back) + shift);
  }
};

struct Stack : Sequential {
  Summing& first = add<Summing>();
  Summing& second = add<Summing>();

  Tensor loss(std::size_t sample) { return mean(pow((*this)(randn({40, 33}, Random(sample))), 2)); }
};

Bits bits_after_training(Stack& model, Optimizer& optimizer) {
  Numbers all;
  for (int step = 0; step < 3; ++step) {
    all.push_back(accumulate(model, split_batch(4, 1),
                             [&](const MicroBatch& part) { return model.loss(part.begin); }));
    optimizer.step();
  }
  for (const Parameter& parameter : model.parameters()) {
    const Numbers values = optimizer.weights(parameter).to_vector();
    all.insert(all.end(), values.begin(), values.end());
  }
  return bits_of(all);
}

TEST_CASE("an Eigen op gives one thread's bits at every stage, also when it is recomputed") {
  const int stage = GENERATE(0, 1, 2, 3);
  const bool recomputed = GENERATE(false, true);
  CAPTURE(stage, recomputed);
  manual_seed(0);
  Stack alone;
  SGD plain(alone, {.lr = 1e-3});
  const Bits expected = bits_after_training(alone, plain);
  std::vector<Bits> ranks(3);
  launch(3, [&](Comm<Threads>& comm) {
    manual_seed(0);
    Stack model;
    model.second.set_recompute(recomputed);
    ShardedOptimizer<SGD> optimizer(stage, model, comm, {.lr = 1e-3});
    ranks[comm.rank()] = bits_after_training(model, optimizer);
  });
  CHECK((ranks == std::vector<Bits>(3, expected)));
}

TEST_CASE("a dry run counts an Eigen op's memory without calling its functions") {
  const int stage = GENERATE(0, 1, 2, 3);
  CAPTURE(stage);
  Stack unbuilt;
  const Footprint seen = footprint(
      unbuilt, [&] { return unbuilt.loss(0); }, 2);
  CHECK(unbuilt.first.calls + unbuilt.second.calls == 0);
  const RankPlan planned =
      plan<SGD>(unbuilt, {.world = 2, .stage = stage, .micro_batches = 2, .activations = seen})[0];
  std::array<std::size_t, 2> peaks{};
  launch(2, [&](Comm<Threads>& comm) {
    Stack model;
    ShardedOptimizer<SGD> optimizer(stage, model, comm);
    reset_peak_memory();
    accumulate(model, split_batch(2, 1), [&](const MicroBatch& /*part*/) { return model.loss(0); });
    optimizer.step();
    peaks.at(comm.rank()) = memory_usage().peak;
  });
  CHECK(planned.at_peak.total() == Approx(peaks[0]).epsilon(0.001));
}

}  // namespace lockstep::testing::sharded_eigen
