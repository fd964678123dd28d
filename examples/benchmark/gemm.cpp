// Times Lockstep's matrix product beside OpenBLAS and Eigen, on one core, for every product in the
// forward and backward of one rank of each workload. As in a model, each layer has its own weight
// and gradient, so large ones come from memory and not from the cache.
//
//   benchmark_gemm [tiny] [small] [gpt2]

#include <cblas.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <exception>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/core/eigen.hpp"
#include "lockstep/core/storage.hpp"
#include "lockstep/kernels/gemm.hpp"
#include "lockstep/kernels/noise.hpp"

#include "measure.hpp"

namespace {

using lockstep::detail::Factor;
using lockstep::detail::Scratch;
using Product = lockstep::detail::Product<float>;

struct Workload {
  std::string_view name;
  std::size_t tokens;
  std::size_t width;
  std::size_t layers;
  std::size_t vocabulary;
};

constexpr std::array workloads{Workload{"tiny", 384, 128, 4, 256},
                               Workload{"small", 1024, 384, 6, 256},
                               Workload{"gpt2", 128, 768, 12, 50257}};

struct Linear {
  std::string name;
  std::size_t inputs;
  std::size_t outputs;
  std::size_t copies;
  bool transposed = false;  ///< The weight is [outputs, inputs].
};

void by_openblas(const Product& product) {
  const auto form = [](Factor<float> factor) {
    return factor.transposed ? CblasTrans : CblasNoTrans;
  };
  const auto size = [](std::size_t value) { return static_cast<blasint>(value); };
  cblas_sgemm(CblasRowMajor, form(product.a), form(product.b), size(product.m), size(product.n),
              size(product.k), 1, product.a.data, size(product.a.stride), product.b.data,
              size(product.b.stride), 0, product.c.data, size(product.c.stride));
}

void by_eigen(const Product& product) {
  using ByRows = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using Eigen::Map;
  const auto m = static_cast<Eigen::Index>(product.m);
  const auto n = static_cast<Eigen::Index>(product.n);
  const auto k = static_cast<Eigen::Index>(product.k);
  Map<ByRows> c(product.c.data, m, n);
  const Map<const ByRows> a(product.a.data, m, k);
  const Map<const ByRows> b(product.b.data, k, n);
  if (product.a.transposed) {
    c.noalias() = Map<const Eigen::MatrixXf>(product.a.data, m, k) * b;
  } else if (product.b.transposed) {
    c.noalias() = a * Map<const Eigen::MatrixXf>(product.b.data, k, n);
  } else {
    c.noalias() = a * b;
  }
}

class Table {
 public:
  Table() {
    std::printf("One core, float32, peak %.1f GFLOP/s. OpenBLAS uses its %s kernels.\n",
                peak_ / 1e9, openblas_get_corename());
    std::printf("Median GFLOP/s, with the interquartile range of the times.\n\n");
    std::printf("%-26s %5s %5s %5s %12s %12s %12s %9s %6s %7s\n", "product", "m", "n", "k",
                "Lockstep", "OpenBLAS", "Eigen", "/OpenBLAS", "/Eigen", "of peak");
  }

  /// Times the same product on each of a model's layers in turn.
  void add(const std::string& name, const std::vector<Product>& layers) {
    const Product& shape = layers.front();
    const auto flops = static_cast<double>(2 * shape.m * shape.n * shape.k);
    const auto calls = static_cast<std::size_t>(std::ceil(peak_ * sample_seconds / flops));
    std::size_t next = 0;
    const auto sample = [&](void (*multiply)(const Product&)) {
      return [&, multiply] {
        for (std::size_t call = 0; call < calls; ++call) {
          multiply(layers[next++ % layers.size()]);
        }
      };
    };
    const auto rounds = static_cast<std::size_t>(std::clamp(peak_ * 0.1 / flops, 5.0, 21.0));
    const auto times =
        benchmark::time_in_turns({sample([](const Product& product) { gemm(product); }),
                                  sample(by_openblas), sample(by_eigen)},
                                 rounds);

    std::printf("%-26s %5zu %5zu %5zu", name.c_str(), shape.m, shape.n, shape.k);
    const double work = flops * static_cast<double>(calls);
    for (const benchmark::Summary& time : times) {
      std::printf(" %6.1f %4.1f%%", work / time.median / 1e9, 100 * time.spread);
    }
    over_openblas_.push_back(times[1].median / times[0].median);
    over_eigen_.push_back(times[2].median / times[0].median);
    shares_.push_back(work / times[0].median / peak_);
    std::printf(" %8.2fx %5.2fx %6.0f%%\n", over_openblas_.back(), over_eigen_.back(),
                100 * shares_.back());
  }

  void finish() const {
    std::printf("\nGeometric mean: %.2fx OpenBLAS (at least %.2fx), %.2fx Eigen, %.1f%% of peak.\n",
                benchmark::geometric_mean(over_openblas_),
                *std::min_element(over_openblas_.begin(), over_openblas_.end()),
                benchmark::geometric_mean(over_eigen_), 100 * benchmark::geometric_mean(shares_));
  }

 private:
  static constexpr double sample_seconds = 0.003;
  double peak_ = benchmark::measure_peak_flops();
  std::vector<double> over_openblas_;
  std::vector<double> over_eigen_;
  std::vector<double> shares_;
};

void time_linear(const Workload& workload, const Linear& linear, Table& table) {
  const std::size_t tokens = workload.tokens;
  const std::size_t in = linear.inputs;
  const std::size_t out = linear.outputs;
  const Scratch<float> memory(tokens * 2 * (in + out) + linear.copies * 2 * in * out);
  lockstep::detail::fill_uniform(lockstep::Random(), {0, memory.span().size()}, -1, 1,
                                 memory.data());
  float* const x = memory.data();
  float* const dx = x + tokens * in;
  float* const y = dx + tokens * in;
  float* const dy = y + tokens * out;
  const std::size_t stride = linear.transposed ? in : out;
  std::vector<Product> forward;
  std::vector<Product> input_grad;
  std::vector<Product> weight_grad;
  for (std::size_t copy = 0; copy < linear.copies; ++copy) {
    float* const w = dy + tokens * out + copy * 2 * in * out;
    float* const dw = w + in * out;
    forward.push_back({tokens, out, in, {x, in}, {w, stride, linear.transposed}, {y, out}});
    input_grad.push_back({tokens, in, out, {dy, out}, {w, stride, !linear.transposed}, {dx, in}});
    weight_grad.push_back(linear.transposed
                              ? Product{out, in, tokens, {dy, out, true}, {x, in}, {dw, in}}
                              : Product{in, out, tokens, {x, in, true}, {dy, out}, {dw, out}});
  }
  const std::string name = std::string(workload.name) + " " + linear.name;
  table.add(name + " forward", forward);
  table.add(name + " input grad", input_grad);
  table.add(name + " weight grad", weight_grad);
}

std::vector<Workload> chosen_workloads(const std::vector<std::string_view>& names) {
  std::vector<Workload> chosen;
  for (const std::string_view name : names) {
    const auto* const found = std::find_if(workloads.begin(), workloads.end(),
                                           [&](const Workload& each) { return each.name == name; });
    if (found == workloads.end()) {
      lockstep::detail::fail("unknown workload '", name, "': choose from tiny, small and gpt2");
    }
    chosen.push_back(*found);
  }
  return names.empty() ? std::vector(workloads.begin(), workloads.end()) : chosen;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<Workload> chosen = chosen_workloads({argv + 1, argv + argc});
  openblas_set_num_threads(1);
  lockstep::set_num_threads(1);
  Table table;
  for (const Workload& workload : chosen) {
    const std::size_t width = workload.width;
    for (const Linear& linear : {Linear{"qkv", width, 3 * width, workload.layers},
                                 Linear{"mix", width, width, workload.layers},
                                 Linear{"up", width, 4 * width, workload.layers},
                                 Linear{"down", 4 * width, width, workload.layers},
                                 Linear{"head", width, workload.vocabulary, 1, true}}) {
      time_linear(workload, linear, table);
    }
  }
  table.finish();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "benchmark_gemm: %s\n", error.what());
  return 1;
}
