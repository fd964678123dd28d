#pragma once

// From a model's name to its files. Needs the target lockstep::io.

#include <filesystem>
#include <string>
#include <vector>

#include "lockstep/io/checkpoint.hpp"
#include "lockstep/io/hugging_face/byte_tokenizer.hpp"
#include "lockstep/io/hugging_face/family_fields.hpp"
#include "lockstep/train/model_source.hpp"
#include "lockstep/train/train_options.hpp"

namespace lockstep {

namespace detail {

/// The folder that `name` is, or else that of the model of this name in the Hugging Face cache.
std::filesystem::path find_model_folder(const std::string& name);

}  // namespace detail

struct OpenOptions {
  bool from_scratch = false;       ///< Takes the config and the tokenizer, but no weights.
  std::vector<Family> families{};  ///< The program's own, beside the built-in ones.
};

/// Opens a Hugging Face folder, a model in the Hugging Face cache, or the folder of a run, which
/// need not have ended. Any of them may hold an adapter, with or without its base.
ModelSource open_model(const std::string& name, const OpenOptions& options = {});

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/train/open_model.ipp"
#endif
