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
    const bool is_form = type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD";
    if (!has_normal_forms && (is_form || type == "BertNormalizer")) {
      fail(source, ": normalizer ", brief(type), " needs utf8proc. Install it, and link the ",
           "target lockstep::unicode");
    }
    if (empty() && is_form) {
      form_ = type.get<std::string>();
    } else if (empty() && type == "BertNormalizer") {
      const bool lowercase = json_flag(step, "lowercase", true, source);
      bert_ = BertNormalizer{.clean = json_flag(step, "clean_text", true, source),
                             .chinese = json_flag(step, "handle_chinese_chars", true, source),
                             .strip_accents = json_flag(step, "strip_accents", lowercase, source),
                             .lowercase = lowercase};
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
  std::string result =
      bert_ ? bert_->apply(text) : (form_.empty() ? std::string(text) : normal_form(text, form_));
  if (prepends_ && !continues) {
    result.insert(0, space_mark);
  }
  return marks_spaces_ ? replace_all(result, " ", space_mark) : result;
}

LOCKSTEP_INLINE std::size_t Normalizer::safe_cut(std::string_view text) const {
  if (form_.empty() && !bert_) {
    return text.size();
  }
  // BERT's drops control characters, which brings the marks on either side of one together.
  const auto stays = [&](unsigned byte) {
    return bert_ ? byte == '\n' || (byte >= ' ' && byte <= '~') : byte < 0x80;
  };
  std::size_t cut = text.empty() ? 0 : text.size() - 1;
  while (cut > 0 && !stays(byte_at(text, cut))) {
    --cut;
  }
  return cut;
}

}  // namespace lockstep::detail
