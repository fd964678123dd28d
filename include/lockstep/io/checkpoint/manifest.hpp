#pragma once

// manifest.json says what a checkpoint holds, and which part has which elements of each array. It
// is indexed by name and element, never by rank. manifest.ipp describes every field.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/autograd/shape.hpp"
#include "lockstep/core/context.hpp"
#include "lockstep/core/dtype.hpp"
#include "lockstep/data/json.hpp"
#include "lockstep/optim/loss_scale.hpp"

namespace lockstep {

/// What the training loop itself has to remember.
struct CheckpointInfo {
  std::size_t step = 0;  ///< Steps done. `Schedule` and `BatchSampler` need nothing else.
  std::uint64_t data_position = 0;             ///< For data that is not a function of the step.
  std::map<std::string, std::string> notes{};  ///< Any bytes, such as the run's settings.

  bool operator==(const CheckpointInfo&) const = default;
};

namespace detail {

/// A parameter, a buffer, or one slot of an optimizer's state.
struct SavedArray {
  /// Consecutive elements in one part. They follow those of the array's previous run.
  struct Run {
    std::size_t part = 0;
    std::size_t count = 0;
  };

  std::string name;
  DType dtype = DType::float32;
  Shape shape;
  bool frozen = false;
  std::optional<std::size_t> group{};  ///< Set for a parameter that the optimizer has.
  std::int64_t steps = 0;
  std::vector<Run> runs{};
};

struct SavedPart {
  std::size_t bytes = 0;
  std::string checksum;
};

struct Manifest {
  CheckpointInfo info;
  RandomState random;
  std::optional<LossScale> loss_scale;       ///< For the optimizer's first 16-bit model.
  std::vector<LossScale> later_loss_scales;  ///< For any further models.
  std::string rule;
  std::vector<std::map<std::string, double>> groups;  ///< Each one's options.
  std::vector<SavedArray> arrays;                     ///< In the order that the parts have them.
  std::vector<SavedPart> parts;
};

/// A checkpoint from a newer Lockstep. It is not damaged, so loading must not fall back to an older
/// one.
class NewerFormat : public Error {
 public:
  using Error::Error;
};

/// `body`, which is a JSON object without its opening brace, after a line with its checksum.
std::string sealed(std::string_view body);

std::string manifest_text(const Manifest& manifest);

/// Validates every field: a checksum shows that a file is unchanged, not that Lockstep wrote it.
class ManifestParser {
 public:
  explicit ManifestParser(std::string file) : file_(std::move(file)) {}

  Manifest parse(std::string_view text) const;

 private:
  void check(bool holds, std::string_view what, const Json& value) const;
  std::uint64_t whole(const Json& object, const char* key) const;

  /// A count below 2^62, so that incrementing it cannot overflow.
  std::int64_t counter(const Json& object, const char* key) const;

  LossScale loss_scale(const Json& json) const;
  const Json& list(const Json& object, const char* key) const;
  std::string bytes(const Json& value, const char* what) const;
  DType dtype(const Json& name) const;
  SavedArray array(const Json& json) const;

  /// The runs must fill both the arrays and the parts exactly.
  void check_tiling(const Manifest& manifest) const;

  std::string file_;
};

Manifest read_manifest(const std::filesystem::path& checkpoint);

}  // namespace detail
}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/io/checkpoint/manifest.ipp"
#endif
