#pragma once

// A classifier's example is an `Example` whose last id, the only one that is trained, is the number
// of its label. So it is stored, split, shuffled and packed as a conversation is.

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "lockstep/data/examples.hpp"
#include "lockstep/data/tokenizer.hpp"

namespace lockstep {

/// `ids` are all that the model reads, special tokens included.
Example labelled_example(std::vector<std::int32_t> ids, std::size_t label);

namespace detail {

struct TextIds {
  std::vector<std::int32_t> ids;
  bool truncated = false;
};

/// What a classifier reads of `text`: any BOS or [CLS], the text, and for an `encoder` [SEP]. The
/// text loses its end to fit a `context` other than 0. Without a tokenizer, a token is a byte.
TextIds classifier_ids(const Tokenizer* tokenizer, std::string_view text, bool encoder,
                       std::size_t context);

}  // namespace detail

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/labelled_text.ipp"
#endif
