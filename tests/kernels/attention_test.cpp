#include "lockstep/kernels/attention.hpp"

#include <numeric>

#include "kernels/arrays.hpp"
#include "lockstep/kernels/noise.hpp"
#include "support/catch.hpp"

namespace kernel_tests {
namespace {

using namespace lockstep::detail;

/// Q, K and V side by side in rows of one array, as [batch, keys + 1, q | k | v | gap]. The queries
/// take the first rows.
struct PackedLayout {
  AttentionShape shape;
  Doubles mask{};  ///< [queries, keys], or none
  std::size_t width = shape.heads * shape.head_size;
  std::size_t key_width = shape.key_heads * shape.head_size;
  std::size_t stride = width + 2 * key_width + 1;
  std::size_t sample_stride = (std::max(shape.queries, shape.keys) + 1) * stride;
  std::size_t size = shape.batch * sample_stride;
  std::size_t output_size = shape.batch * shape.queries * width;

  template <class T>
  Qkv<T> split(T* data) const {
    return {{data, stride, sample_stride},
            {data + width, stride, sample_stride},
            {data + width + key_width, stride, sample_stride}};
  }

  template <class T>
  HeadRows<T> output(T* data) const {
    return {data, width, shape.queries * width};
  }
};

Doubles plain_attention(const PackedLayout& layout, const Doubles& packed) {
  const AttentionShape& shape = layout.shape;
  const Qkv<const double> input = layout.split(packed.data());
  Doubles mask(shape.batch * shape.heads * shape.queries * shape.keys, 1);
  apply_dropout(shape.dropout, mask.size(), mask.data(), mask.data());
  Doubles output(layout.output_size);
  for (std::size_t row = 0; row < shape.batch * shape.heads * shape.queries; ++row) {
    const std::size_t query = row % shape.queries;
    const std::size_t head = row / shape.queries % shape.heads;
    const std::size_t sample = row / shape.queries / shape.heads;
    const std::size_t key_column = head * shape.key_heads / shape.heads * shape.head_size;
    const double* q = input.q.head(sample, head * shape.head_size).row(query);
    double* o = layout.output(output.data()).head(sample, head * shape.head_size).row(query);
    Doubles scores(shape.causal ? query + 1 + (shape.keys - shape.queries) : shape.keys);
    for (std::size_t key = 0; key < scores.size(); ++key) {
      const double* k = input.k.head(sample, key_column).row(key);
      scores[key] = shape.scale * std::inner_product(q, q + shape.head_size, k, 0.0);
      scores[key] += layout.mask.empty() ? 0 : layout.mask[query * shape.keys + key];
      if (shape.first_keys != nullptr &&
          static_cast<int>(key) < shape.first_keys[sample * shape.queries + query]) {
        scores[key] = -infinity<double>;
      }
    }
    if (*std::max_element(scores.begin(), scores.end()) == -infinity<double>) {
      continue;
    }
    const Doubles weights = plain_softmax(scores, scores.size());
    for (std::size_t key = 0; key < scores.size(); ++key) {
      const double* v = input.v.head(sample, key_column).row(key);
      for (std::size_t column = 0; column < shape.head_size; ++column) {
        o[column] += weights[key] * mask[row * shape.keys + key] * v[column];
      }
    }
  }
  return output;
}

/// One forward and backward on seeded values.
template <class T>
struct AttentionRun {
  std::vector<T> input;
  std::vector<T> output;
  std::vector<T> output_grad;
  std::vector<T> input_grad;  ///< Starts as 7s; those left in the gaps become 0.

  explicit AttentionRun(const PackedLayout& layout)
      : input(noise<T>(layout.size, 1)),
        output(layout.output_size, not_a_number<T>),
        output_grad(noise<T>(layout.output_size, 2)),
        input_grad(layout.size, 7) {
    const AttentionShape& shape = layout.shape;
    const Qkv<const T> qkv = layout.split<const T>(input.data());
    std::vector<T> log_totals(shape.batch * shape.heads * shape.queries);
    const std::vector<T> terms(layout.mask.begin(), layout.mask.end());
    const ScoreMask<T> mask{terms.empty() ? nullptr : terms.data(), 0, 0, shape.keys};
    attention_forward(shape, qkv, layout.output(output.data()), log_totals.data(), mask);
    attention_backward(shape, qkv, layout.output<const T>(output.data()), log_totals.data(),
                       layout.output<const T>(output_grad.data()), layout.split(input_grad.data()),
                       mask);
    std::replace(input_grad.begin(), input_grad.end(), T{7}, T{0});
  }
};

/// The gradient is checked along random directions, which is far cheaper than along every axis.
template <class T>
void check_attention(const AttentionShape& shape, const Doubles& mask = {}) {
  CAPTURE(shape.queries, shape.keys, shape.head_size, shape.causal, shape.dropout.probability);
  const PackedLayout layout{shape, mask};
  const AttentionRun<T> run(layout);
  CHECK(distance(run.output, plain_attention(layout, widened(run.input))) <= tolerance<T>);

  const Doubles direction = noise<double>(layout.size, 3);
  Doubles travelled{0};
  const Doubles expected = slopes(travelled, [&] {
    Doubles moved = widened(run.input);
    for (std::size_t index = 0; index < moved.size(); ++index) {
      moved[index] += travelled[0] * direction[index];
    }
    return dot(plain_attention(layout, moved), widened(run.output_grad));
  });
  CHECK(distance(Doubles{dot(widened(run.input_grad), direction)}, expected) <= slope_tolerance<T>);
}

TEMPLATE_TEST_CASE("attention follows its definition around the edges of its blocks", "", float,
                   double) {
  constexpr std::size_t block = AttentionShape::block;
  for (const std::size_t length :
       std::vector<std::size_t>{1, 2, 7, 16, 17, block - 1, block, block + 1, 2 * block + 5}) {
    check_attention<TestType>({1, length, length, 1, 1, 5, 0.7});
  }
  for (const std::size_t head_size : {1, 16, 32, 67}) {
    check_attention<TestType>({1, 19, 19, 1, 1, head_size, 0.3});
  }
}

TEMPLATE_TEST_CASE("attention takes shared heads, cached keys, dropout and no mask", "", float,
                   double) {
  const bool causal = GENERATE(true, false);
  const DropoutMask dropout{GENERATE(0.0, 0.3), lockstep::Random(1), 1000};
  check_attention<TestType>({2, 9, 9, 6, 2, 8, 0.5, causal, dropout});
  check_attention<TestType>({2, 1, 21, 2, 1, 8, 0.5, causal, dropout});
  check_attention<TestType>({1, 67, 77, 2, 2, 3, 0.5, causal, dropout});
  check_attention<TestType>({1, 0, 4, 1, 1, 3, 0.5, causal, dropout});
  check_attention<TestType>({1, 20, 3, 1, 1, 3, 0.5, false, dropout});
}

TEST_CASE("attention is not misled by huge scores") {
  const PackedLayout layout{{1, 20, 20, 1, 1, 4, 200}};
  const AttentionRun<float> run(layout);
  CHECK(distance(run.output, plain_attention(layout, widened(run.input))) <= 1e-4);
  CHECK(std::isfinite(dot(widened(run.input_grad), widened(run.input_grad))));
}

/// Documents of `length` positions, or else a sliding window of that many.
std::vector<int> first_keys(const AttentionShape& shape, std::size_t length, bool documents) {
  std::vector<int> firsts;
  for (std::size_t row = 0; row < shape.batch * shape.queries; ++row) {
    const std::size_t own = shape.keys - shape.queries + row % shape.queries;
    const std::size_t span = length + row / shape.queries;
    firsts.push_back(static_cast<int>(own - (documents ? own % span : std::min(own, span - 1))));
  }
  return firsts;
}

TEMPLATE_TEST_CASE("attention sees no key before a query's first", "", float, double) {
  const bool documents = GENERATE(false, true);
  for (AttentionShape shape : std::vector<AttentionShape>{
           {2, 70, 70, 1, 1, 3, 0.5, true, {0.2}}, {1, 90, AttentionShape::chunk + 30, 1, 1, 2}}) {
    const std::vector<int> firsts = first_keys(shape, shape.keys / 11, documents);
    shape.first_keys = firsts.data();
    check_attention<TestType>(shape);
  }
}

TEMPLATE_TEST_CASE("attention adds a mask, and a query that sees nothing gives zeros", "", float,
                   double) {
  constexpr std::size_t keys = AttentionShape::chunk + 9;
  Doubles mask = widened(noise<float>(7 * keys, 5));
  std::fill_n(&mask[2 * keys - 20], keys + 40, -infinity<double>);
  check_attention<TestType>({1, 7, keys, 2, 1, 4, 0.5, GENERATE(false, true)}, mask);
}

TEST_CASE("attention's bits do not depend on how threads cut it") {
  for (const std::size_t window : {40, 1000}) {
    AttentionShape shape{1, 270, 270, 6, 3, 8, 0.3, true, {0.1}};
    const std::vector<int> firsts = first_keys(shape, window, false);
    shape.first_keys = firsts.data();
    CHECK(same_at_any_threads([&] {
      AttentionRun<float> run({shape});
      run.output.insert(run.output.end(), run.input_grad.begin(), run.input_grad.end());
      return run.output;
    }));
  }
  CHECK(attention_parts({1, 1024, 1024, 9, 3, 64}, 64).size() > 64);
}

TEST_CASE("attention's working space is linear in the context") {
  const Override threads(context().threads, std::size_t{1});
  const auto bytes = [](std::size_t length) {
    return peak_bytes([&] {
      const AttentionRun<float> run(PackedLayout{{1, length, length, 1, 1, 8}});
    });
  };
  CHECK(bytes(1200) <= 4 * bytes(300));
}

}  // namespace
}  // namespace kernel_tests
