#pragma once

#include <algorithm>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/files.hpp"
#include "lockstep/data/tokenizer.hpp"
#include "lockstep/data/tokenizer/files.hpp"
#include "lockstep/data/tokenizer/text_encoder.hpp"

namespace lockstep {

LOCKSTEP_INLINE Tokenizer::Tokenizer(const std::filesystem::path& folder,
                                     const TokenizerOptions& options)
    : model_(std::make_shared<const detail::TokenizerModel>(
          detail::TokenizerLoader::load(folder, options.base))) {}

LOCKSTEP_INLINE bool Tokenizer::exists_in(const std::filesystem::path& folder) {
  const auto names = {"tokenizer.json", "vocab.json", "merges.txt", "vocab.txt", "tokenizer.model"};
  return std::any_of(names.begin(), names.end(),
                     [&](const char* name) { return detail::is_present(folder / name); });
}

LOCKSTEP_INLINE std::vector<std::int32_t> Tokenizer::encode(std::string_view text) const {
  if (const std::size_t valid = detail::valid_utf8_prefix(text); valid < text.size()) {
    detail::fail("cannot tokenize text that is not UTF-8: byte ",
                 detail::hex_byte(detail::byte_at(text, valid)), " at offset ", valid,
                 " starts no whole character");
  }
  std::vector<std::int32_t> ids;
  detail::TextEncoder(*model_).encode(text, false, ids);
  return ids;
}

LOCKSTEP_INLINE std::string Tokenizer::decode(std::span<const std::int32_t> ids) const {
  std::string bytes;
  for (const std::int32_t id : ids) {
    if (id < 0) {
      detail::fail("cannot decode token ", id, ": ids start at 0");
    }
    bytes += model_->spelling(id);
  }
  return bytes;
}

LOCKSTEP_INLINE bool Tokenizer::is_added(std::int32_t id) const {
  const std::string bytes = id < 0 ? "" : decode({&id, 1});
  const auto spells = [&](const auto& tokens) {
    const auto found = tokens.find(bytes, {0, bytes.size()});
    return found && found->id == id;
  };
  return spells(model_->added) || spells(model_->normalized_added);
}

}  // namespace lockstep
