#pragma once

// Small training runs for the tests of files, at any placement.

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "comm/ranks.hpp"
#include "lockstep/dist/accumulate.hpp"
#include "lockstep/dist/ddp.hpp"
#include "lockstep/dist/zero.hpp"
#include "lockstep/io/checkpoint.hpp"
#include "lockstep/io/hugging_face/pretrained.hpp"
#include "lockstep/optim/adafactor.hpp"
#include "lockstep/optim/adamw8.hpp"
#include "lockstep/optim/sgd.hpp"
#include "support/temp_folder.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing {

using Path = std::filesystem::path;

inline Path fixture(const std::string& name) {
  return Path(LOCKSTEP_TESTS_DIR) / "io" / "fixtures" / name;
}

inline std::set<std::string> names_in(const Path& folder) {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    names.insert(entry.path().filename());
  }
  return names;
}

inline void overwrite(const Path& file, const std::string& bytes) {
  std::ofstream(file, std::ios::binary) << bytes;
}

inline constexpr int no_comm = -1;    ///< A plain optimizer on its own.
inline constexpr int under_ddp = -2;  ///< A plain optimizer, with the model in `DDP`.

/// Where a model is trained.
struct Setup {
  int world = 1;
  int stage = no_comm;
  ShardOptions sharding{};
};

/// The optimizer `Opt` for `model`, as `setup` says.
template <class Opt>
struct Placed {
  using Base = detail::OptimizerOf<typename Opt::Rule>;

  Placed(const Setup& setup, Module& model, TestComm& comm,
         const typename Opt::Options& options = {}) {
    if (setup.stage == under_ddp) {
      ddp = std::make_unique<DDP>(model, comm);
    }
    if (setup.stage < 0) {
      optimizer = std::make_unique<Opt>(model, options);
    } else {
      optimizer = std::make_unique<ShardedOptimizer<Opt>>(setup.stage, model, comm, options,
                                                          setup.sharding);
    }
  }

  Base& operator*() const { return *optimizer; }
  Base* operator->() const { return optimizer.get(); }

  std::unique_ptr<DDP> ddp;
  std::unique_ptr<Base> optimizer;
};

/// Every parameter and then every buffer, end to end.
inline Numbers values_of(const Module& model, Optimizer& optimizer) {
  Numbers all;
  const auto append = [&](const Tensor& tensor) {
    const Numbers values = tensor.to_vector();
    all.insert(all.end(), values.begin(), values.end());
  };
  for (const Parameter& parameter : model.parameters()) {
    append(optimizer.weights(parameter));
  }
  for (const Named<Tensor>& buffer : model.named_buffers()) {
    append(buffer.value);
  }
  return all;
}

/// Has all that a checkpoint could forget: dropout, a frozen layer, a tied one, a buffer, and a
/// parameter that only odd steps use.
struct Net : Module {
  explicit Net(std::size_t width = 20)
      : first(add_module<Linear>("first", 3, width)),
        fixed(add_module<Linear>("fixed", width, width)),
        middle(add_module<Linear>("middle", width, width)),
        twin(add_module<Linear>("twin", width, width)),
        last(add_module<Linear>("last", width, 1)) {
    fixed.weight.freeze();
    twin.weight = middle.weight;
  }

  Tensor loss(std::size_t step, const MicroBatch& samples) {
    return call([this, step, samples] {
      const Tensor x = randn({samples.size(), 3}, Random(step).fork(samples.begin));
      const Tensor y = last(twin(tanh(middle(dropout(tanh(fixed(first(x))), 0.25)))));
      return mse_loss(step % 2 == 1 ? y + seldom : y, slice(x, 1, 0, 1));
    });
  }

  void train_steps(Optimizer& optimizer, Range steps) {
    for (std::size_t step = steps.begin; step < steps.end; ++step) {
      accumulate(*this, split_batch(7, 2),
                 [&](const MicroBatch& part) { return loss(step, part); });
      optimizer.step();
      seen.mutable_values<std::int64_t>()[0] += 7;
    }
  }

  Linear& first;
  Linear& fixed;
  Linear& middle;
  Linear& twin;
  Linear& last;
  Parameter& seldom = add_parameter("seldom", Parameter({1}, Init::constant(0.5)));
  Tensor& seen = add_buffer("seen", Tensor::zeros({1}, DType::int64));
};

/// One life of a job: resumes from `folder` if it can, trains up to `stop`, saves, and gives the
/// values. Only the first life has the right seed, so any later one has to get all from the files.
template <class Opt = AdamW>
Bits live(const Path& folder, const Setup& setup, std::size_t stop,
          const typename Opt::Options& options = {}) {
  const bool resumes = !detail::checkpoint_names(folder).empty();
  const std::vector<Bits> values = results_of(setup.world, [&](TestComm& comm) {
    manual_seed(resumes ? 99 : 1);
    Net net;
    const Placed<Opt> optimizer(setup, net, comm, options);
    optimizer->add_group({net.first.bias, net.last.bias}, options);
    const std::optional<Checkpoint> found = load_checkpoint(folder, net, *optimizer);
    if (!found) {
      optimizer->options(0).lr = 0.02;
      optimizer->options(1).lr = 0.003;
    }
    net.train_steps(*optimizer, {found ? found->info.step : 0, stop});
    save_checkpoint(folder, net, *optimizer, {.step = stop});
    return bits_of(values_of(net, *optimizer));
  });
  CHECK(values == std::vector(values.size(), values[0]));
  return values[0];
}

}  // namespace lockstep::testing
