// Not a language model: a small convolutional network that tells ten kinds of clothing apart.
//
//     build/examples/fashion_mnist [WORLD [FOLDER]]   trains for three epochs, to over 88% accuracy
//     build/examples/fashion_mnist compare [FOLDER]   trains briefly on 1 rank and on 4
//
// FOLDER holds Fashion-MNIST's four gzipped files. The default is where Debian's package
// dataset-fashion-mnist puts them.

#include <zlib.h>

#include <charconv>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <vector>

#include "lockstep/data/idx.hpp"
#include "lockstep/lockstep.hpp"
#include "tutorial.hpp"

using namespace lockstep;

namespace {

constexpr std::size_t side = 28;
constexpr std::size_t pixels = side * side;
constexpr std::size_t batch = 128;

/// The values of a gzipped IDX file, whose shape after the first dimension must be `item`.
std::vector<std::uint8_t> read_idx(const std::string& path, const Shape& item) {
  gzFile file = gzopen(path.c_str(), "rb");
  if (file == nullptr) {
    throw std::runtime_error("cannot open " + path +
                             ". Install dataset-fashion-mnist, or name the data's folder");
  }
  std::vector<std::uint8_t> bytes;
  std::vector<std::uint8_t> piece(std::size_t{1} << 16U);
  int count = 0;
  while ((count = gzread(file, piece.data(), static_cast<unsigned>(piece.size()))) > 0) {
    bytes.insert(bytes.end(), piece.begin(), piece.begin() + count);
  }
  if (gzclose(file) != Z_OK || count < 0) {
    throw std::runtime_error(path + " is truncated, corrupt or unreadable");
  }
  const IdxArray array = parse_idx(bytes, path);
  if (array.values.empty() || array.shape.empty() ||
      Shape(array.shape.begin() + 1, array.shape.end()) != item) {
    throw std::runtime_error(path + " does not have the shape of Fashion-MNIST's files");
  }
  return {array.values.begin(), array.values.end()};
}

/// Read once, and shared by all the ranks.
struct Dataset {
  explicit Dataset(const std::string& stem)
      : images(read_idx(stem + "-images-idx3-ubyte.gz", {side, side})),
        labels(read_idx(stem + "-labels-idx1-ubyte.gz", {})) {
    if (images.size() != size() * pixels) {
      throw std::runtime_error(stem + " does not have one label for each image");
    }
  }

  std::size_t size() const { return labels.size(); }

  /// Images [samples, 1, 28, 28] and their labels. `place` says which image a sample is.
  template <class Place>
  std::pair<Tensor, Tensor> take(const MicroBatch& samples, Place place) const {
    const Tensor x = Tensor::empty({samples.size(), 1, side, side});
    float* out = x.mutable_values<float>().data();
    std::vector<std::int32_t> y;
    for (std::size_t sample = samples.begin; sample < samples.end; ++sample) {
      const std::size_t index = place(sample);
      for (std::size_t pixel = 0; pixel < pixels; ++pixel) {
        // The training images have a mean of 73 and a deviation of 90.
        *out++ = (static_cast<float>(images[index * pixels + pixel]) - 73) / 90;
      }
      y.push_back(labels[index]);
    }
    return {x, Tensor({samples.size()}, y)};
  }

  std::vector<std::uint8_t> images;
  std::vector<std::uint8_t> labels;
};

struct Classifier : Sequential {
  Classifier() {
    add<Conv2d>(1, 16, 3, Conv2d::Options{.padding = 1});
    add<MaxPool2d>(2);  // [16, 14, 14]
    add<ReLU>();
    add<Conv2d>(16, 32, 3);
    add<MaxPool2d>(2);  // [32, 6, 6]
    add<ReLU>();
    add<Flatten>();
    add<Linear>(32 * 6 * 6, 128);
    add<ReLU>();
    add<Dropout>(0.2);
    add<Linear>(128, 10);
  }
};

double accuracy_of(Module& model, const Dataset& test, std::size_t count) {
  return evaluate(model, split_batch(count, 100), [&](const MicroBatch& samples) {
    const auto [x, y] = test.take(samples, [](std::size_t sample) { return sample; });
    return accuracy(model(x), y);
  });
}

struct Result {
  double accuracy = 0;
  std::vector<double> weights;
};

/// Trains for `steps`, and tests on the first `tested` test images.
Result train(int world, const Dataset& data, const Dataset& test, std::size_t steps,
             std::size_t tested) {
  const auto start = std::chrono::steady_clock::now();
  std::vector<Result> results(world);
  launch(world, [&](auto& comm) {
    Classifier model;
    ZeroOptimizer<AdamW, 2> optimizer(model, comm);
    const Schedule schedule{.lr = 4e-3, .warmup = steps / 20, .steps = steps};

    for (std::size_t step = 0; step < steps; ++step) {
      // Each epoch has its own order, in which any rank can look up any place.
      const auto shuffled = [&](std::size_t sample) {
        const std::size_t drawn = step * batch + sample;
        return shuffled_index(drawn % data.size(), data.size(), Random(drawn / data.size()));
      };
      const double loss = accumulate(model, split_batch(batch, 32), [&](const MicroBatch& samples) {
        const auto [x, y] = data.take(samples, shuffled);
        return cross_entropy(model(x), y);
      });
      optimizer.set_lr(schedule(step));
      optimizer.step();
      if (comm.rank() == 0 && (step + 1) % 100 == 0) {
        std::fprintf(stderr, "step %4zu of %zu: loss %.3f\n", step + 1, steps, loss);
      }
    }
    results[comm.rank()] = {accuracy_of(model, test, std::min(tested, test.size())),
                            tutorial::weights_of(model, optimizer)};
  });
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  std::printf("world %d: test accuracy %.2f%% after %.1f s, weights %016llx\n", world,
              100 * results[0].accuracy, seconds.count(),
              tutorial::fingerprint(results[0].weights));
  return results[0];
}

void example(const std::vector<std::string>& arguments) {
  const std::string mode = arguments.empty() ? "4" : arguments[0];
  const char* const end = mode.data() + mode.size();
  int world = 0;
  if (arguments.size() > 2 ||
      (mode != "compare" &&
       (std::from_chars(mode.data(), end, world).ptr != end || world < 1 || world > 1024))) {
    throw std::runtime_error("usage: fashion_mnist [WORLD (1 to 1024) | compare] [FOLDER]");
  }
  const std::string folder =
      arguments.size() > 1 ? arguments[1] : "/usr/share/datasets/fashion-mnist";
  const Dataset data(folder + "/train");
  const Dataset test(folder + "/t10k");

  if (mode == "compare") {
    const Result one = train(1, data, test, 30, 1000);
    const Result four = train(4, data, test, 30, 1000);
    tutorial::claim(one.accuracy > 0.6, "thirty steps are far better than guessing");
    tutorial::claim(one.weights == four.weights, "1 rank and 4 ranks give the same bits");
  } else {
    const Result result = train(world, data, test, 3 * data.size() / batch, test.size());
    tutorial::claim(result.accuracy > 0.88, "the test accuracy is over 88%");
  }
}

}  // namespace

int main(int argc, char** argv) {
  return tutorial::run([&] { example({argv + 1, argv + argc}); });
}
