#pragma once

#include <nlohmann/json.hpp>

#include "lockstep/core/inline.hpp"
#include "lockstep/io/hugging_face/base_record.hpp"
#include "lockstep/io/hugging_face/byte_tokenizer.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE void stage_byte_tokenizer(const OutputFolder& out) {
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

LOCKSTEP_INLINE bool reads_bytes(const std::filesystem::path& folder,
                                 const std::optional<ModelConfig>& config) {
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

LOCKSTEP_INLINE void save_byte_tokenizer(const std::filesystem::path& folder) {
  OutputFolder out(folder);
  detail::stage_byte_tokenizer(out);
  out.commit();
}

}  // namespace lockstep
