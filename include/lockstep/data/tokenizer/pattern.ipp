#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <new>
#include <string>

#include "lockstep/core/error.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/data/tokenizer/pattern.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Pattern::Pattern(std::string_view expression) {
  int cause = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile_8(units(expression), expression.size(), PCRE2_UTF | PCRE2_UCP, &cause,
                              &offset, nullptr),
              pcre2_code_free_8);
  if (!code_) {
    refuse(cause);
  }
  pcre2_jit_compile_8(code_.get(), PCRE2_JIT_COMPLETE);  // Without it, matching is just slower.
  context_.reset(pcre2_match_context_create_8(nullptr), pcre2_match_context_free_8);
  if (!context_) {
    throw std::bad_alloc();
  }
  // The default limit would refuse a long run of spaces, though it takes only linear time.
  pcre2_set_match_limit_8(context_.get(), std::numeric_limits<std::uint32_t>::max());
}

LOCKSTEP_INLINE Pattern::Scratch::Scratch()
    : data_(pcre2_match_data_create_8(1, nullptr), pcre2_match_data_free_8) {
  if (!data_) {
    throw std::bad_alloc();
  }
}

LOCKSTEP_INLINE std::optional<Range> Pattern::find(std::string_view text, std::size_t start,
                                                   Scratch& scratch) const {
  const int result = pcre2_match_8(code_.get(), units(text), text.size(), start, PCRE2_NO_UTF_CHECK,
                                   scratch.data_.get(), context_.get());
  if (result == PCRE2_ERROR_NOMATCH) {
    return std::nullopt;
  }
  if (result < 0) {
    refuse(result);
  }
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer_8(scratch.data_.get());
  return Range{bounds[0], bounds[1]};
}

LOCKSTEP_INLINE PCRE2_SPTR8 Pattern::units(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR8>(text.data());
}

LOCKSTEP_INLINE void Pattern::refuse(int cause) {
  std::array<PCRE2_UCHAR8, 256> message{};
  pcre2_get_error_message_8(cause, message.data(), message.size());
  fail("the tokenizer's pattern failed in PCRE2: ", message.data());
}

}  // namespace lockstep::detail
