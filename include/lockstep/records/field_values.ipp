#pragma once

#include <algorithm>
#include <cstdlib>
#include <initializer_list>
#include <string>
#include <vector>

#include "lockstep/chat/jinja/strings.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/data/utf8.hpp"
#include "lockstep/records/field_values.hpp"

namespace lockstep::detail {

/// The runs of letters in a name, in lower case: "createdAt" and "created_at" have the same two.
inline std::vector<std::string> words_of_name(std::string_view name) {
  std::vector<std::string> words;
  char previous = ' ';
  const auto is_lower = [](char letter) { return letter >= 'a' && letter <= 'z'; };
  const auto is_upper = [](char letter) { return letter >= 'A' && letter <= 'Z'; };
  for (const char letter : name) {
    if (is_lower(letter) || is_upper(letter)) {
      if (is_lower(previous) ? is_upper(letter) : !is_upper(previous)) {
        words.emplace_back();
      }
      words.back() += is_upper(letter) ? static_cast<char>(letter + 32) : letter;
    }
    previous = letter;
  }
  return words;
}

LOCKSTEP_INLINE FieldName judge_name(std::string_view name) {
  const std::vector<std::string> words = words_of_name(name);
  const auto ends_in = [&](std::initializer_list<std::string_view> list) {
    const std::string_view last = words.empty() ? std::string_view() : words.back();
    return jinja::is_one_of(last, list) ||
           (last.ends_with('s') && jinja::is_one_of(last.substr(0, last.size() - 1), list));
  };
  const auto has = [&](std::initializer_list<std::string_view> list) {
    return ends_in(list) || std::any_of(words.begin(), words.end(), [&](const std::string& word) {
             return jinja::is_one_of(word, list);
           });
  };
  if (has({"label", "rating"}) || ends_in({"target"})) {
    return FieldName::label;
  }
  if (has({"image", "img", "picture", "photo", "audio", "video"}) && !ends_in({"id", "count"})) {
    return FieldName::media;
  }
  if (name == "rows") {  // "row" is an index, but "rows" may hold a table.
    return FieldName::unknown;
  }
  if (jinja::strip(name).empty() || has({"num", "n", "unnamed", "index"}) ||
      ends_in({"id",      "uid",     "uuid",     "guid",      "idx",     "key",     "hash",
               "no",      "number",  "row",      "line",      "page",    "turn",    "seed",
               "date",    "time",    "datetime", "timestamp", "created", "updated", "modified",
               "at",      "year",    "month",    "day",       "source",  "src",     "origin",
               "url",     "link",    "domain",   "site",      "path",    "file",    "filename",
               "dataset", "subset",  "split",    "shard",     "batch",   "dump",    "version",
               "license", "licence", "author",   "annotator", "by",      "user",    "name",
               "title",   "model",   "lang",     "language",  "locale",  "count",   "token",
               "length",  "len",     "size",     "word",      "meta",    "metadata"})) {
    return FieldName::bookkeeping;
  }
  if (has({"score", "vote", "upvote", "downvote", "reward", "rank", "grade", "star", "thumbs",
           "quality", "correct", "correctness", "helpfulness", "feedback", "preference", "verdict",
           "weight", "loss", "mask"})) {
    return FieldName::score;
  }
  // The options of a multiple-choice question: A, opa, option_a.
  const std::string choice =
      words.size() == 1 ? words[0].substr(words[0].starts_with("op") ? 2 : 0) : "";
  if (has({"choice", "option"}) || (choice.size() == 1 && choice[0] <= 'e') ||
      ends_in({"context",    "input",    "passage",     "hint",     "system",    "history",
               "prompt",     "question", "instruction", "answer",   "output",    "response",
               "completion", "solution", "chosen",      "rejected", "reasoning", "thinking",
               "tool",       "function", "kwargs"})) {
    return FieldName::content;
  }
  return has({"category", "categories", "class", "topic", "intent", "sentiment"})
             ? FieldName::category
             : FieldName::unknown;
}

LOCKSTEP_INLINE bool is_prose(std::string_view text, std::size_t leeway) {
  text = jinja::strip(text);
  std::size_t words = 0;
  std::size_t pieces = 0;
  std::size_t ideographs = 0;  // Scripts from U+0E00 on, such as Thai and Chinese, need no spaces.
  for (std::size_t index = 0; index < text.size() && words < 100; ++index) {
    const auto byte = static_cast<unsigned char>(text[index]);
    const bool starts = byte > ' ' && (index == 0 || byte_at(text, index - 1) <= ' ');
    pieces += starts ? 1 : 0;
    words += starts && (byte >= 0x80 || ((byte | 32U) >= 'a' && (byte | 32U) <= 'z')) ? 1 : 0;
    const bool thai = byte == 0xE0 && index + 1 < text.size() && byte_at(text, index + 1) >= 0xB8;
    ideographs += thai || (byte >= 0xE3 && byte <= 0xE9) ? 1 : 0;
  }
  words += ideographs / 2;
  const bool ends = text.find('\n') != text.npos || text.ends_with("。") ||
                    (!text.empty() && std::string_view(".?!").find(text.back()) != text.npos);
  return words >= 4 + 4 * leeway || pieces >= 8 + 12 * leeway ||
         (ends && std::max(words, pieces) >= 2 + leeway);
}

LOCKSTEP_INLINE bool is_media(std::string_view text) {
  const std::size_t dot = text.rfind('.');
  return text.starts_with("data:image/") || text.starts_with("data:audio/") ||
         (dot != text.npos &&
          jinja::is_one_of(jinja::ascii_lower(text.substr(dot + 1, 5)),
                           {"png", "jpg", "jpeg", "gif", "webp", "wav", "mp3", "flac", "mp4"}));
}

LOCKSTEP_INLINE std::optional<double> number_in(const jinja::Value& value) {
  if (value.is_number()) {
    return value.number();
  }
  if (value.text().size() > 32) {
    return std::nullopt;
  }
  const std::string text = jinja::ascii_lower(jinja::strip(value.text()));
  if (text == "true" || text == "false") {
    return text == "true" ? 1 : 0;
  }
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  return text.empty() || *end != '\0' ? std::nullopt : std::optional(number);
}

LOCKSTEP_INLINE std::optional<bool> flag_in(const jinja::Value& value) {
  if (const std::optional<double> number = number_in(value)) {
    return *number == 1 || *number == 0 || *number == -1 ? std::optional(*number == 1)
                                                         : std::nullopt;
  }
  const std::string word = jinja::ascii_lower(jinja::strip(value.text()).substr(0, 16));
  if (jinja::is_one_of(word, {"yes", "good", "up", "correct", "accepted", "chosen", "pass"})) {
    return true;
  }
  return jinja::is_one_of(word, {"no", "bad", "down", "incorrect", "wrong", "rejected", "fail"})
             ? std::optional(false)
             : std::nullopt;
}

LOCKSTEP_INLINE bool is_blank(const jinja::Value& value) {
  return value.is_text() ? jinja::strip(value.text()).empty()
                         : !value.is_number() && value.items().empty();
}

LOCKSTEP_INLINE bool holds_prose(const jinja::Value& value, std::size_t leeway) {
  return is_prose(value.text(), leeway) || is_media(value.text()) ||
         std::any_of(value.items().begin(), value.items().end(),
                     [&](const jinja::Value& item) { return holds_prose(item, leeway); });
}

}  // namespace lockstep::detail
