#pragma once

#include <nlohmann/json.hpp>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/tokenizer/normalizer.hpp"
#include "lockstep/data/tokenizer/settings.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Normalizer::Normalizer(const Json& settings, const std::string& source) {
  for (const Json& step : steps_of(settings, "normalizers", source)) {
    const Json& type = member(step, "type");
    if (empty() && (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD")) {
      if (!has_normal_forms) {
        fail(source, ": normalizer ", brief(type), " needs utf8proc. Install it, and link the ",
             "target lockstep::unicode");
      }
      form_ = type.get<std::string>();
    } else if (type == "Prepend" && member(step, "prepend") == space_mark && !prepends_) {
      prepends_ = true;
    } else if (type == "Replace" && member(member(step, "pattern"), "String") == " " &&
               member(step, "content") == space_mark) {
      marks_spaces_ = true;
    } else {
      refuse_setting(source, "normalizer", step);
    }
  }
}

LOCKSTEP_INLINE std::string Normalizer::apply(std::string_view text, bool continues) const {
  if (text.empty()) {
    return {};
  }
  std::string result = form_.empty() ? std::string(text) : normal_form(text, form_);
  if (prepends_ && !continues) {
    result.insert(0, space_mark);
  }
  return marks_spaces_ ? replace_all(result, " ", space_mark) : result;
}

LOCKSTEP_INLINE std::size_t Normalizer::safe_cut(std::string_view text) const {
  if (form_.empty()) {
    return text.size();
  }
  std::size_t cut = text.empty() ? 0 : text.size() - 1;
  while (cut > 0 && byte_at(text, cut) >= 0x80) {
    --cut;
  }
  return cut;
}

}  // namespace lockstep::detail
