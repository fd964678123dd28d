#pragma once

// Models whose tokens are bytes. Needs the target lockstep::io.

#include <filesystem>
#include <optional>

#include "lockstep/data/tokenizer.hpp"
#include "lockstep/io/hugging_face/model_config.hpp"
#include "lockstep/io/output.hpp"

namespace lockstep {
namespace detail {

inline void stage_byte_tokenizer(const OutputFolder& out) {
  const Json byte_level{{"type", "ByteLevel"},
                        {"add_prefix_space", false},
                        {"trim_offsets", false},
                        {"use_regex", true}};
  Json tokenizer{{"version", "1.0"},
                 {"added_tokens", Json::array()},
                 {"pre_tokenizer", byte_level},
                 {"decoder", byte_level},
                 {"model", {{"type", "BPE"}, {"merges", Json::array()}}}};
  for (int byte = 0; byte < 256; ++byte) {
    tokenizer["model"]["vocab"][spell_byte(byte)] = byte;
  }
  out.write("tokenizer.json", tokenizer.dump(2) + "\n");
  // GPT-2's own class would add an end-of-text token that the model does not have.
  const Json config{{"tokenizer_class", "PreTrainedTokenizerFast"},
                    {"model_input_names", {"input_ids", "attention_mask"}}};
  out.write("tokenizer_config.json", config.dump(2) + "\n");
}

}  // namespace detail

/// Whether the model in `folder` has no tokenizer because its tokens are bytes: it has at most 256,
/// or Lockstep's first release saved it so. Any other model with no tokenizer cannot read text.
/// A family that is not built in needs its `config`.
inline bool reads_bytes(const std::filesystem::path& folder,
                        const std::optional<ModelConfig>& config = {}) {
  if (Tokenizer::exists_in(folder)) {
    return false;
  }
  if (sizes_of(config ? *config : read_config(folder)).vocabulary <= 256) {
    return true;
  }
  // Only the first release wrote these two ids as null while omitting the other two fields.
  const detail::Json json = detail::read_json(detail::base_folder(folder) / "config.json");
  const auto is_null = [&](const char* key) { return json.contains(key) && json[key].is_null(); };
  return is_null("bos_token_id") && is_null("eos_token_id") && !json.contains("pad_token_id") &&
         !json.contains("transformers_version");
}

/// Gives `folder` a tokenizer in which each byte's id is its value, which transformers loads.
inline void save_byte_tokenizer(const std::filesystem::path& folder) {
  OutputFolder out(folder);
  detail::stage_byte_tokenizer(out);
  out.commit();
}

}  // namespace lockstep
