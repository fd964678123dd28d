#pragma once

// Heuristics for what an unused field holds. Its values are the main evidence. Its name decides the
// rest, such as whether a 3 is a rating or an id.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "lockstep/chat/jinja/value.hpp"

namespace lockstep::detail {

enum class FieldName : std::uint8_t {
  unknown,
  bookkeeping,  ///< An id, a date, a source or a count.
  category,     ///< A possible target for a document; harmless beside an answer.
  label,        ///< A possible target for a document, or a rating of an answer.
  score,        ///< A rating of an answer; harmless beside a document.
  content,      ///< Part of an example, however short.
  media
};

FieldName judge_name(std::string_view name);

/// Whether `text` reads as a sentence, and not as a tag such as "Open QA", a date or an address.
/// `leeway` raises the thresholds, for fields such as titles.
bool is_prose(std::string_view text, std::size_t leeway = 0);

bool is_media(std::string_view text);

/// A table's cells are all text, so a number may be spelled out. True is 1, and false 0.
std::optional<double> number_in(const jinja::Value& value);

/// Whether the value says yes or no, if it says either.
std::optional<bool> flag_in(const jinja::Value& value);

bool is_blank(const jinja::Value& value);

/// Whether a value is, or holds anywhere, prose or the name of a picture or a sound.
bool holds_prose(const jinja::Value& value, std::size_t leeway = 0);

/// The `leeway` of `is_prose` for metadata, such as a title or a source.
inline constexpr std::size_t title_leeway = 3;

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/records/field_values.ipp"
#endif
