#pragma once

// Models whose tokens are bytes. Needs the target lockstep::io.

#include <filesystem>
#include <optional>

#include "lockstep/data/tokenizer.hpp"
#include "lockstep/io/hugging_face/model_config.hpp"
#include "lockstep/io/output.hpp"

namespace lockstep {
namespace detail {

void stage_byte_tokenizer(const OutputFolder& out);

}  // namespace detail

/// Whether the model in `folder` has no tokenizer because its tokens are bytes: it has at most 256,
/// or Lockstep's first release saved it so. Any other model with no tokenizer cannot read text.
/// A family that is not built in needs its `config`.
bool reads_bytes(const std::filesystem::path& folder,
                 const std::optional<ModelConfig>& config = {});

/// Gives `folder` a tokenizer in which each byte's id is its value, which transformers loads.
void save_byte_tokenizer(const std::filesystem::path& folder);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/io/hugging_face/byte_tokenizer.ipp"
#endif
