#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/nn.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing {
namespace {

TEST_CASE("the new ops add to gradients, and form only those that are wanted") {
  const Tensor lengths = integers({2}, {3, 1});
  const std::vector<std::pair<std::vector<Shape>, std::function<Tensor(const Tensors&)>>> ops{
      {{{2, 2, 2, 1}, {2, 1, 2, 3}, {2}},
       [](auto& x) { return conv_transpose2d(x[0], x[1], x[2], {.stride = 2, .groups = 2}); }},
      {{{2, 1, 4}, {2, 1, 2}, {2}},
       [](auto& x) { return conv1d(x[0], x[1], x[2], {.dilation = 2}); }},
      {{{2, 4, 3}, {4}, {4}}, [](auto& x) { return group_norm(x[0], 2, x[1], x[2]); }},
      {{{1, 1, 3, 5}}, [](auto& x) { return adaptive_avg_pool2d(x[0], 2, 3); }},
      {{{2, 1}, {3}}, [](auto& x) { return maximum(x[0], x[1]); }},
      {{{2, 3}},
       [](auto& x) {
         return pad(x[0], {2, 1}, {PadMode::reflect});
       }},
      {{{3}, {3}}, [](auto& x) { return binary_cross_entropy(sigmoid(x[0]), x[1]); }},
      {{{2, 2, 4}, {2, 3, 2}, {2, 3, 2}, {2, 3}}, [&](auto& x) {
         return attention(x[0], x[1], x[2], {.heads = 2, .key_value_heads = 1, .dropout = 0.3},
                          {arange(3) >= unsqueeze(lengths, 1), x[3]});
       }}};
  for (std::size_t index = 0; index < ops.size(); ++index) {
    CAPTURE(index);
    CHECK(op_slope_error(ops[index].first, ops[index].second) < slope_tolerance);
  }
}

TEST_CASE("attention's kernel agrees with its definition, for random sizes and masks") {
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    const Random random(seed);
    // The first has several blocks of queries and of keys.
    const std::size_t queries = seed == 0 ? 70 : 1 + random.below(9, 0);
    const std::size_t keys = seed == 0 ? 270 : (seed % 4 == 1 ? queries : 1 + random.below(20, 1));
    const std::size_t batch = seed == 0 ? 1 : 2;
    const Parameter q(noise({batch, queries, 6}, 1));
    const Parameter k(noise({batch, keys, 3}, 2));
    const Parameter v(noise({batch, keys, 3}, 3));
    const Tensor offsets = noise({1, 2, queries, seed % 3 == 1 ? 1 : keys}, 4);
    const auto results = [&](const Tensor& attn_mask) {
      manual_seed(seed);
      const Tensor out = attention(q, k, v, {.heads = 2, .key_value_heads = 1, .dropout = 0.25},
                                   {noise({batch, keys}, seed) > 0, attn_mask, seed % 2 == 1});
      sum(out * noise(out.shape(), 5)).backward();
      const Numbers gradients = take_gradients({q, k, v});
      return concat({flatten(out), doubles({gradients.size()}, gradients)});
    };
    CAPTURE(seed);
    // A mask that is trained takes the way of the definition.
    CHECK(gap(results(offsets), results(Parameter(offsets))) < 1e-12);
  }
}

TEST_CASE("micro-batches weighted by loss_weight give the whole batch's loss and gradient") {
  const Parameter logits(noise({7, 3}, 0));
  const Tensor targets = integers({7}, {0, 2, 2, -100, 1, 1, 0});
  const CrossEntropyOptions options{.weight = doubles({3}, {0.25, 8, 1}), .label_smoothing = 0.1};
  const Tensor whole = cross_entropy(logits, targets, options);
  whole.backward();
  const Tensor expected = doubles({7, 3}, take_gradients({logits}));
  std::vector<MicroBatch> parts{{0, 3}, {3, 4}, {4, 6}, {6, 7}};
  for (MicroBatch& part : parts) {
    part.weight = loss_weight(slice(targets, 0, part.begin, part.end), options);
  }
  const double loss = accumulate({logits}, parts, [&](const MicroBatch& part) {
    return cross_entropy(slice(logits, 0, part.begin, part.end),
                         slice(targets, 0, part.begin, part.end), options);
  });
  CHECK(std::abs(loss - whole.item()) < 1e-14);
  CHECK(gap(logits.grad(), expected) < 1e-14);
}

TEST_CASE("running statistics take in the micro-batches in their order") {
  BatchNorm1d norm(1, {.momentum = 0.5});
  const Tensor x({5, 1}, std::vector<float>{1, 2, 3, 10, 14});
  accumulate(norm, split_batch(5, 3),
             [&](const MicroBatch& part) { return sum(norm(slice(x, 0, part.begin, part.end))); });
  CHECK(norm.running_mean.item() == 6.5);  // 0, then halfway to 2, then halfway to 12.
  CHECK(std::abs(norm.running_var.item() - 4.5) < 1e-6);  // 1, then halfway to 1, then to 8.
  CHECK(norm.num_batches_tracked.item() == 2);
}

TEST_CASE("randn_like gives a sample the same noise however the batch is cut") {
  const auto drawn = [](std::size_t micro_batch) {
    manual_seed(3);
    Linear model(1, 1);
    Tensors pieces;
    accumulate(model, split_batch(600, micro_batch), [&](const MicroBatch& part) {
      return sum(pieces.emplace_back(randn_like(zeros({part.size(), 5}))));
    });
    return concat(pieces);
  };
  CHECK(gap(drawn(600), drawn(77)) == 0);
  CHECK(std::abs(mean(drawn(600)).item()) < 0.06);
  CHECK(std::abs(var(drawn(600)).item() - 1) < 0.09);
}

/// Large enough for each of its ops to be cut into several tasks.
struct Assortment : Sequential {
  Assortment() {
    add<Conv2d>(4, 16, 3, Conv2d::Options{.padding = 1, .groups = 2});
    add<BatchNorm2d>(16);
    add<LeakyReLU>();
    add<MaxPool2d>(2);
    add<ConvTranspose2d>(16, 8, 2, ConvTranspose2d::Options{.stride = 2});
    add<GroupNorm>(4, 8);
    add<AdaptiveAvgPool2d>(5);
  }

  Tensor loss(const Tensor& images) {
    const Tensor x = reshape((*this)(images), {images.size(0), 8, -1});
    const Tensor mixed = attention(x, x, x, {.heads = 5}, {.is_causal = true});
    return l1_loss(pad(mixed, {1, 1}, {PadMode::circular}), clamp(pad(x, {2, 0}), 0));
  }
};

TEST_CASE("the new layers give the same bits on any number of threads, in the planned memory") {
  const Tensor images = randn({6, 4, 15, 14}, Random(1));
  std::vector<Numbers> gradients;
  for (const std::size_t threads : {1U, 3U}) {
    const detail::Override<std::size_t> pool(detail::context().threads, threads);
    manual_seed(0);
    Assortment model;
    const Footprint planned = footprint(model, [&] { return model.loss(images); });
    const auto held = [] { return memory_usage().live.activations + memory_usage().live.buffers; };
    const std::size_t before = held();
    const Tensor loss = model.loss(images);
    CHECK(held() - before == planned.kept);
    loss.backward();
    gradients.push_back(take_gradients(model.parameters()));
  }
  CHECK(std::memcmp(gradients[0].data(), gradients[1].data(),
                    gradients[0].size() * sizeof(double)) == 0);
}

TEST_CASE("comparisons keep every digit of an integer, and round a number to the tensor's type") {
  const Tensor large({2}, std::vector<std::int64_t>{(1LL << 60) + 1, 1LL << 60});
  CHECK((large > slice(large, 0, 1, 2)).to_vector() == Numbers{1, 0});
  CHECK((arange(3) >= 0.5).to_vector() == Numbers{0, 1, 1});
  CHECK((Tensor::full({}, 0.1) == 0.1).item() == 1);
  CHECK(where(integers({2}, {256, 0}), 1, 2).to_vector() == Numbers{1, 2});
  CHECK(arange(3).dtype() == DType::int64);
  CHECK(arange(0, 1, 0.5).dtype() == DType::float32);
}

TEST_CASE("a wrong argument of a new op or layer is named") {
  const Tensor x = ones({2, 3});
  const Tensor steps = ones({4, 2, 3});
  const Tensor classes = integers({2}, {0, 3});
  const std::vector<std::pair<std::string, std::function<void()>>> mistakes{
      {"only one size may be -1",
       [&] {
         reshape(x, {-1, -1});
       }},
      {"multiply to 4",
       [&] {
         reshape(x, {-1, 4});
       }},
      {"Only a size of 1",
       [&] {
         expand(x, {4, 3});
       }},
      {"cannot get a dimension 3", [&] { unsqueeze(x, 3); }},
      {"tensor 1 is float32 of shape [4, 2, 3]",
       [&] {
         stack({x, steps});
       }},
      {"at least 1", [&] { chunk(x, 0); }},
      {"has no index -4", [&] { select(x, 1, -4); }},
      {"index 3 at position 1", [&] { gather(x, 1, unsqueeze(classes, 1)); }},
      {"as many dimensions", [&] { gather(x, 1, classes); }},
      {"class 3 at position 1", [&] { one_hot(classes, 3); }},
      {"too short to supply 3",
       [&] {
         pad(x, {3, 0}, {PadMode::reflect});
       }},
      {"crop more",
       [&] {
         pad(x, {-2, -2});
       }},
      {"steps of 0", [] { arange(0, 1, 0); }},
      {"a mask holds integers", [&] { where(x, x, 0); }},
      {"0.5 is not a value of type int32", [&] { masked_fill(classes, classes, 0.5); }},
      {"does not broadcast to shape [2, 3]", [&] { masked_fill(x, steps > 0, 0); }},
      {"none twice",
       [&] {
         mean(x, {1, -1});
       }},
      {"the target has [3]", [&] { l1_loss(x, ones({3})); }},
      {"2 is not a probability", [&] { binary_cross_entropy(x * 2, x); }},
      {"pos_weight of shape [2]",
       [&] { binary_cross_entropy_with_logits(x, x, {.pos_weight = ones({2})}); }},
      {"target 3 at position 1", [&] { nll_loss(x, classes); }},
      {"label_smoothing", [&] { cross_entropy(x, x, {.label_smoothing = 2}); }},
      {"the weight has shape [2]", [&] { cross_entropy(x, x, {.weight = ones({2})}); }},
      {"do not divide into 2 groups", [] { GroupNorm(2, 3); }},
      {"more than one value",
       [] {
         BatchNorm1d(3)(ones({1, 3}));
       }},
      {"[batch, 3, height, width]", [&] { BatchNorm2d(3)(x); }},
      {"a window of 4", [&] { Conv1d(2, 1, 4)(steps); }},
      {"output_padding of 1",
       [] {
         ConvTranspose2d(1, 1, 2, {.output_padding = 1})(ones({1, 1, 1, 1}));
       }},
      {"makes nothing",
       [] {
         ConvTranspose2d(1, 1, 2, {.padding = 1})(ones({1, 1, 1, 1}));
       }},
      {"length 5 at position 1",
       [&] {
         GRU(3, 1).run(steps, {.lengths = integers({2}, {1, 5})});
       }},
      {"batch_first", [&] { LSTM(3, 1).run(steps, {.lengths = arange(4)}); }},
      {"[1, 2, 1]", [&] { LSTM(3, 1).run(steps, {.cell = x}); }},
      {"batch_first",
       [&] {
         TransformerEncoderLayer(3, 1, {.dim_feedforward = 1})(steps, {zeros({4, 2})});
       }},
      {"attention_mask == 0",
       [&] {
         attention(steps, steps, steps, {}, {ones({4, 2}, DType::int64)});
       }},
      {"attn_mask of shape [2, 3]", [&] { attention(steps, steps, steps, {}, {.attn_mask = x}); }}};
  for (const auto& mistake : mistakes) {
    CHECK_THROWS_WITH(mistake.second(), contains(mistake.first));
  }
}

}  // namespace
}  // namespace lockstep::testing
