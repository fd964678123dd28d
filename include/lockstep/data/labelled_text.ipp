#pragma once

#include <optional>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/labelled_text.hpp"

namespace lockstep {

LOCKSTEP_INLINE Example labelled_example(std::vector<std::int32_t> ids, std::size_t label) {
  if (ids.empty() || label >= detail::max_vocabulary) {
    detail::fail("a labelled example needs at least 1 id and a label below 2^31, but has ",
                 ids.size(), " ids and the label ", label);
  }
  Example example{std::move(ids), {}};
  example.trained.resize(example.ids.size());
  example.ids.push_back(static_cast<std::int32_t>(label));
  example.trained.push_back(1);
  return example;
}

namespace detail {

LOCKSTEP_INLINE TextIds classifier_ids(const Tokenizer* tokenizer, std::string_view text,
                                       bool encoder, std::size_t context) {
  std::vector<std::int32_t> ids =
      tokenizer != nullptr ? tokenizer->encode(text) : Tokens::from_bytes(text, "text").to_vector();
  const auto first = tokenizer != nullptr ? tokenizer->first_token() : std::nullopt;
  const auto last = tokenizer != nullptr && encoder ? tokenizer->end_of_text() : std::nullopt;
  const std::size_t special = (first ? 1U : 0U) + (last ? 1U : 0U);
  if (context != 0 && context <= special) {
    fail("a context of ", context, " has no room for text beside the special tokens");
  }
  const bool truncated = context != 0 && ids.size() + special > context;
  if (truncated) {
    ids.resize(context - special);
  }
  if (first) {
    ids.insert(ids.begin(), *first);
  }
  if (last) {
    ids.push_back(*last);
  }
  return {std::move(ids), truncated};
}

}  // namespace detail

}  // namespace lockstep
