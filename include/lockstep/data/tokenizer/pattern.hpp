#pragma once

// Regular expressions with Unicode classes, from PCRE2. Needs the target lockstep::io.

#ifndef PCRE2_CODE_UNIT_WIDTH
#define PCRE2_CODE_UNIT_WIDTH 8
#endif
#include <pcre2.h>

#include <memory>
#include <optional>
#include <string_view>

#include "lockstep/core/range.hpp"

namespace lockstep::detail {

/// A compiled pattern. Copies share it, and any number of threads may search with it.
class Pattern {
 public:
  explicit Pattern(std::string_view expression);

  /// One thread's working memory for `find`.
  class Scratch {
   public:
    Scratch();

   private:
    friend Pattern;
    std::unique_ptr<pcre2_match_data_8, void (*)(pcre2_match_data_8*)> data_;
  };

  /// The first match from `start` on. `text` must be valid UTF-8: checking it at each call would
  /// take time quadratic in its length.
  std::optional<Range> find(std::string_view text, std::size_t start, Scratch& scratch) const;

 private:
  static PCRE2_SPTR8 units(std::string_view text);
  [[noreturn]] static void refuse(int cause);

  std::shared_ptr<pcre2_code_8> code_;
  std::shared_ptr<pcre2_match_context_8> context_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/tokenizer/pattern.ipp"
#endif
