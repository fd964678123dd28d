#include "trainer/cli/settings.hpp"

namespace lockstep::trainer {

MeshShape Layout::mesh() const {
  return {.pipeline = static_cast<int>(pipeline),
          .tensor = static_cast<int>(tensor),
          .shard_size = static_cast<int>(shard_size)};
}

std::string_view Settings::precision() const {
  if (mixed()) {
    return sharding.precision == Precision::bf16 ? "bf16" : "fp16";
  }
  return build.dtype == DType::float64 ? "fp64" : "fp32";
}

void Settings::set_precision(std::string_view word) {
  build.dtype = word == "fp64" ? DType::float64 : DType::float32;
  sharding.precision = word == "bf16"   ? Precision::bf16
                       : word == "fp16" ? Precision::fp16
                                        : Precision::full;
}

}  // namespace lockstep::trainer
