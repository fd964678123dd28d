#pragma once

#include <nlohmann/json.hpp>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/tokenizer/metaspace.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Metaspace::Metaspace(const Json& settings, const Normalizer& normalizer,
                                     const std::string& source) {
  const Json steps = steps_of(settings, "pretokenizers", source);
  const Json step = steps.empty() ? Json() : steps.front();
  const bool cuts_at_spaces = member(step, "type") == "Split" &&
                              member(member(step, "pattern"), "String") == " " &&
                              !json_flag(step, "invert", false, source);
  if (steps.size() == 1 && member(step, "type") == "Metaspace") {
    read(step, source);
  } else if (steps.size() > 1 || !normalizer.marks_spaces() ||
             !(step.is_null() || cuts_at_spaces)) {
    refuse_setting(source, "pre_tokenizer", steps.size() > 1 ? steps : step);
  }
}

LOCKSTEP_INLINE void Metaspace::read(const Json& step, const std::string& source) {
  if (member(step, "replacement") != space_mark) {
    refuse_setting(source, "Metaspace replacement", member(step, "replacement"));
  }
  const Json& scheme = member(step, "prepend_scheme");
  if (!scheme.is_null() && scheme != "always" && scheme != "first" && scheme != "never") {
    refuse_setting(source, "Metaspace prepend_scheme", scheme);
  }
  at_start_ = scheme != "never" && json_flag(step, "add_prefix_space", true, source);
  after_tokens_ = at_start_ && scheme != "first";
  splits_ = json_flag(step, "split", true, source);
}

}  // namespace lockstep::detail
