#pragma once

// How a family's published files name and arrange a model's tensors. They may also hold tensors
// that the model has no use for, such as a vision model's, which a saved folder carries over.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/io/hugging_face/model_config.hpp"
#include "lockstep/io/output.hpp"
#include "lockstep/io/weights.hpp"

namespace lockstep::detail {

class PublishedForm {
 public:
  explicit PublishedForm(const ModelConfig& config);

  /// A file saved from the body alone has names without the body's own. Older files also carry
  /// tables that the model computes for itself, and those have no name in it.
  std::optional<std::string> operator()(const std::string& stored) const;

  /// Stacks the experts, if the family's files do.
  std::vector<Exported> arranged(const std::vector<Exported>& tensors) const;

  /// Gives `specs` their published names, and returns what else the folder `source` holds.
  CarriedTensors restore(std::vector<TensorSpec>& specs, const std::filesystem::path& source) const;

  /// Lets a folder that has no weights yet stand for `source` there.
  void stage_carried(const OutputFolder& out, const std::filesystem::path& source) const;

 private:
  std::vector<Exported> carried_in(const std::filesystem::path& source) const;
  bool is_carried(const std::string& name) const;

  ModelConfig config_;
  Family::Files files_;
  std::string body_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/io/hugging_face/published_form.ipp"
#endif
