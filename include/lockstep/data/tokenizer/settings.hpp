#pragma once

// Helpers for reading the sections of tokenizer.json.

#include <string>
#include <string_view>

#include "lockstep/data/json.hpp"

namespace lockstep::detail {

/// U+2581, which stands for a space in vocabularies that come from SentencePiece.
inline constexpr const char* space_mark = "\xE2\x96\x81";

std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

/// `object[key]` of a tokenizer's settings, which must be true, false or absent.
bool json_flag(const Json& object, const char* key, bool fallback, const std::string& source);

[[noreturn]] void refuse_setting(const std::string& source, std::string_view setting,
                                 const Json& value);

/// The steps of one section, such as the normalizer: none for null, the list `key` for a Sequence,
/// and otherwise the section itself.
Json steps_of(const Json& part, const char* key, const std::string& source);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/tokenizer/settings.ipp"
#endif
