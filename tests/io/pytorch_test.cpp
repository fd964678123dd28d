// The expected values are PyTorch's, in float64. tests/pytorch/make_fixtures.py writes them.

#include "io/added_families.hpp"
#include "io/runs.hpp"

namespace pytorch_test {

using namespace lockstep;
using namespace lockstep::testing;
using detail::SafetensorsReader;

constexpr double tolerance = 1e-9;
constexpr std::size_t steps = 10;

Tensor stored(const SafetensorsReader& file, const std::string& name) {
  const detail::StoredTensor& found = file.at(name);
  Tensor tensor = Tensor::empty(found.shape, found.dtype.value());
  file.read(name, {0, found.count}, tensor.dtype(),
            {detail::Access::bytes(tensor), found.bytes.size()});
  return tensor;
}

/// How far each thing that was compared is from PyTorch's.
using Gaps = std::map<std::string, double>;

void check_gaps(const std::vector<Gaps>& ranks, std::size_t count) {
  for (const Gaps& gaps : ranks) {
    CHECK(gaps.size() == count);
    for (const auto& entry : gaps) {
      CAPTURE(entry.first);
      CHECK(entry.second < tolerance);
    }
  }
}

TEST_CASE("a language model's loss, gradients and weights after 10 AdamW steps are PyTorch's") {
  const Path folder = fixture("pytorch") / GENERATE("gpt2", "llama", "arcee", "olmo2");
  const Setup setup = GENERATE(Setup{}, Setup{2, under_ddp}, Setup{3, 3});
  CAPTURE(folder, setup.stage);
  const SafetensorsReader expected(folder / "expected.safetensors");
  const bool sees_gradients = setup.stage < 0;
  const auto gaps = results_of(setup.world, [&](TestComm& comm) {
    const std::unique_ptr<LanguageModel> model =
        load_pretrained(folder, read_config(folder, added::both()), DType::float64);
    const Placed<AdamW> optimizer(setup, *model, comm,
                                  {.lr = 0.01, .beta2 = 0.95, .weight_decay = 0.1});
    const Tensor tokens = stored(expected, "tokens");  // [steps, 5, 8]
    Gaps mine;
    Numbers losses;
    Numbers norms;
    for (std::size_t step = 0; step < steps; ++step) {
      const Tensor batch = reshape(slice(tokens, 0, step, step + 1), {5, 8});
      losses.push_back(accumulate(*model, split_batch(5, 2), [&](const MicroBatch& part) {
        const Tensor rows = slice(batch, 0, part.begin, part.end);
        return model->loss(slice(rows, 1, 0, 7), slice(rows, 1, 1, 8));
      }));
      for (const auto& [name, parameter] : model->named_parameters()) {
        if (step == 0 && sees_gradients) {
          mine["grad/" + name] = gap(parameter.grad(), stored(expected, "grad/" + name));
        }
      }
      norms.push_back(optimizer->clip_grad_norm(0.5));
      optimizer->step();
    }
    mine["losses"] = gap(doubles({steps}, losses), stored(expected, "losses"));
    mine["norms"] = gap(doubles({steps}, norms), stored(expected, "norms"));
    for (const auto& [name, parameter] : model->named_parameters()) {
      mine["final/" + name] = gap(optimizer->weights(parameter), stored(expected, "final/" + name));
    }
    return mine;
  });
  const std::size_t parameters = (expected.tensors().size() - 3) / 2;
  check_gaps(gaps, 2 + parameters * (sees_gradients ? 2 : 1));
}

/// A vector, a matrix and a stack of matrices.
struct Three : Module {
  explicit Three(const SafetensorsReader& file) {
    for (const std::string name : {"vector", "matrix", "stack"}) {
      add_parameter(name, Parameter(stored(file, "start/" + name)));
    }
  }
};

template <class Opt>
void check_optimizer(const std::string& kind, const typename Opt::Options& options) {
  const SafetensorsReader file(fixture("pytorch/optimizers.safetensors"));
  for (const Setup& setup : {Setup{}, Setup{2, 1}, Setup{3, 2}, Setup{7, 3}}) {
    CAPTURE(kind, setup.stage);
    const auto gaps = results_of(setup.world, [&](TestComm& comm) {
      Three model(file);
      const Placed<Opt> optimizer(setup, model, comm, options);
      for (std::size_t step = 0; step < steps; ++step) {
        accumulate(model, split_batch(2, 1), [&](const MicroBatch& part) {
          Tensor loss = Tensor::zeros({}, DType::float64);
          for (const auto& [name, weight] : model.named_parameters()) {
            const Tensor targets = stored(file, "targets/" + name);
            const Tensor error =
                weight * weight - slice(targets, 0, step + part.begin, step + part.end);
            loss = loss + sum(error * error);
          }
          return loss;
        });
        optimizer->step();
      }
      Gaps mine;
      for (const auto& [name, weight] : model.named_parameters()) {
        mine[name] = gap(optimizer->weights(weight), stored(file, detail::concat(kind, '/', name)));
      }
      return mine;
    });
    check_gaps(gaps, 3);
  }
}

TEST_CASE("SGD matches torch.optim, with momentum, dampening, Nesterov and decay") {
  check_optimizer<SGD>("sgd", {.lr = 0.01});
  check_optimizer<SGD>("sgd_momentum",
                       {.lr = 0.01, .momentum = 0.9, .dampening = 0.25, .weight_decay = 0.1});
  check_optimizer<SGD>("sgd_nesterov",
                       {.lr = 0.01, .momentum = 0.9, .weight_decay = 0.1, .nesterov = true});
}

TEST_CASE("AdamW's defaults are torch.optim's") {
  check_optimizer<AdamW>("adamw", {});
}

TEST_CASE("Adafactor matches torch.optim in one, two and three dimensions, sharded or not") {
  check_optimizer<Adafactor>("adafactor", {});
  check_optimizer<Adafactor>(
      "adafactor_tuned",
      {.lr = 0.5, .beta2_decay = -0.5, .eps1 = 0.1, .eps2 = 0.75, .d = 1.125, .weight_decay = 0.1});
}

}  // namespace pytorch_test
