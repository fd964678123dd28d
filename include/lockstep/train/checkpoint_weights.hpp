#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "lockstep/io/hugging_face/family.hpp"
#include "lockstep/io/weights.hpp"
#include "lockstep/nn/module.hpp"

namespace lockstep::detail {

/// The parameters in one checkpoint, without its optimizer. The files stay open, so the run that
/// wrote them may go on and remove them.
class CheckpointWeights : public std::enable_shared_from_this<CheckpointWeights> {
 public:
  explicit CheckpointWeights(const std::filesystem::path& checkpoint);

  const std::string& checksums() const { return checksums_; }

  std::set<std::string> parameter_names() const;

  /// Each parameter is read when it is first needed, as by `load_weights`.
  void load_into(const Module& model) const;

  /// The same for a whole `model` of this `config`, even if the run had split it into slices.
  void load_into(const Module& model, const ModelConfig& config) const;

 private:
  struct Run {
    Range elements;
    std::size_t part = 0;
    std::size_t offset = 0;  // In bytes.
  };

  struct Array {
    DType dtype = DType::float32;
    Shape shape;
    std::vector<Run> runs;
  };

  static void read_joined(const Exported& tensor, Range wanted, DType dtype, void* out);
  void read(const Array& array, Range wanted, DType dtype, std::byte* out) const;

  std::string name_;
  std::string checksums_;
  std::vector<File> files_;
  std::map<std::string, Array> arrays_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/train/checkpoint_weights.ipp"
#endif
