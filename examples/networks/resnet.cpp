// ResNet-18, with the parameter names of torchvision and timm.
//
//   resnet          trains a narrow one, and checks that ranks change no bit of it
//   resnet FOLDER   fine-tunes the weights of timm/resnet18.a1_in1k on 32 made-up images

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "classifier.hpp"
#include "lockstep/nn.hpp"

using namespace lockstep;

namespace {

std::shared_ptr<Conv2d> convolution(std::size_t in, std::size_t out, std::size_t size,
                                    std::size_t stride) {
  return std::make_shared<Conv2d>(
      in, out, size, Conv2d::Options{.stride = stride, .padding = size / 2}, /*with_bias=*/false);
}

struct BasicBlock : Module {
  BasicBlock(std::size_t in, std::size_t out, std::size_t stride)
      : conv1(add_module("conv1", convolution(in, out, 3, stride))),
        bn1(add_module<BatchNorm2d>("bn1", out)),
        conv2(add_module("conv2", convolution(out, out, 3, 1))),
        bn2(add_module<BatchNorm2d>("bn2", out)),
        downsample(add_module<Sequential>("downsample")) {
    if (stride != 1) {
      downsample.add(convolution(in, out, 1, stride));
      downsample.add<BatchNorm2d>(out);
    }
  }

  Tensor forward(const Tensor& x) override {
    const Tensor branch = bn2(conv2(relu(bn1(conv1(x)))));
    return relu(branch + downsample(x));
  }

  Conv2d& conv1;
  BatchNorm2d& bn1;
  Conv2d& conv2;
  BatchNorm2d& bn2;
  Sequential& downsample;  ///< Empty, and so the identity, unless the block changes the shape.
};

struct ResNet18 : Module {
  ResNet18(std::size_t width, std::size_t classes)
      : conv1(add_module("conv1", convolution(3, width, 7, 2))),
        bn1(add_module<BatchNorm2d>("bn1", width)),
        stages{&add_stage("layer1", width, width), &add_stage("layer2", width, 2 * width),
               &add_stage("layer3", 2 * width, 4 * width),
               &add_stage("layer4", 4 * width, 8 * width)},
        fc(add_module<Linear>("fc", 8 * width, classes)) {}

  Sequential& add_stage(const std::string& name, std::size_t in, std::size_t out) {
    Sequential& stage = add_module<Sequential>(name);
    stage.add<BasicBlock>(in, out, in == out ? 1 : 2);
    stage.add<BasicBlock>(out, out, 1);
    return stage;
  }

  Tensor forward(const Tensor& images) override {
    Tensor x = max_pool2d(relu(bn1(conv1(images))), 3, {.stride = 2, .padding = 1});
    for (Sequential* stage : stages) {
      x = (*stage)(x);
    }
    return fc(flatten(adaptive_avg_pool2d(x, 1, 1), 1));
  }

  Conv2d& conv1;
  BatchNorm2d& bn1;
  std::vector<Sequential*> stages;
  Linear& fc;
};

/// Noise, over a smooth picture of each sample's class.
networks::Batch make_images(std::size_t samples, std::size_t side, std::size_t classes) {
  std::vector<std::int64_t> labels;
  std::vector<Tensor> pictures;
  for (std::size_t sample = 0; sample < samples; ++sample) {
    const std::size_t label = Random(1).below(classes, sample);
    labels.push_back(static_cast<std::int64_t>(label));
    pictures.push_back(adaptive_avg_pool2d(randn({1, 3, 7, 7}, Random(2).fork(label)), side, side));
  }
  return {concat(pictures) + randn({samples, 3, side, side}, Random(3)) * 0.25,
          Tensor({samples}, labels)};
}

}  // namespace

int main(int argc, char** argv) {
  return tutorial::run([&] {
    const networks::Arguments arguments = networks::parse({argv + 1, argv + argc});
    if (arguments.weights.empty()) {
      networks::train_small<SGD>([] { return std::make_unique<ResNet18>(4, 3); },
                                 make_images(networks::small_batch, 35, 3), 8,
                                 {.lr = 0.02, .momentum = 0.9});
    } else {
      networks::fine_tune<SGD>([] { return std::make_unique<ResNet18>(64, 1000); },
                               make_images(32, 64, 1000), arguments, {.lr = 1e-3, .momentum = 0.9});
    }
  });
}
