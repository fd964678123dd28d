#pragma once

// JSON Lines: an object on each line, whose "text" is a document.

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

#include "lockstep/core/error.hpp"
#include "lockstep/data/corpus_files.hpp"
#include "lockstep/data/json.hpp"
#include "lockstep/data/text_reader.hpp"

namespace lockstep::detail {

/// Python writes NaN and Infinity, which JSON lacks, into the fields beside a text. They become 0.
inline std::string without_non_finite(std::string_view line) {
  std::string json(line);
  bool quoted = false;
  for (std::size_t index = 0; index < json.size(); ++index) {
    if (json[index] == '"') {
      quoted = !quoted;
    } else if (quoted) {
      index += json[index] == '\\' ? 1 : 0;
    } else if (line.substr(index, 3) == "NaN") {
      json.replace(index, 3, "0  ");
    } else if (line.substr(index, 8) == "Infinity") {
      json.replace(index, 8, "0       ");
    }
  }
  return json;
}

/// `where` names the line in errors.
inline std::string record_text(std::string_view line, const std::string& where) {
  const Json record = parse_json(without_non_finite(line), where);
  const Json& text = member(record, "text");
  if (!text.is_string()) {
    fail(where, " must be an object whose \"text\" is a string, but is ", excerpt(line));
  }
  return text.get<std::string>();
}

/// Whether the first line is an object with a "text". `text` is what `reader` has given so far, and
/// grows until it holds that line, or `most_bytes`.
inline bool starts_with_text_record(TextReader& reader, std::string& text, std::size_t most_bytes) {
  constexpr std::size_t none = std::string::npos;
  const std::size_t begin = text.find_first_not_of(" \t\r\n");
  if (begin == none || text[begin] != '{') {
    return false;
  }
  for (std::size_t scanned = begin;
       text.find_first_of("\r\n", scanned) == none && scanned <= most_bytes;) {
    scanned = text.size();
    if (!reader.append_to(text)) {
      break;
    }
  }
  if (most_bytes < max_json_bytes &&
      std::min(text.find_first_of("\r\n", begin), text.size()) > most_bytes) {
    fail(reader.name(), " starts with a line longer than the limit of ", most_bytes, " bytes");
  }
  const std::string_view rest = std::string_view(text).substr(begin);
  try {
    const std::string first = without_non_finite(rest.substr(0, rest.find_first_of("\r\n")));
    return parse_json(first, reader.name()).contains("text");
  } catch (const Error&) {
    return false;
  }
}

/// Data sets also ship JSON Lines as .json, and a pipe has no telling name. For those the first
/// line decides.
inline bool is_json_lines(const std::filesystem::path& path, TextReader& reader, std::string& text,
                          std::size_t most_bytes) {
  constexpr std::size_t none = std::string::npos;
  const std::string extension = lower_extension(path);
  const bool by_name = extension == ".jsonl" || extension == ".ndjson";
  const bool json = by_name || extension == ".json";
  const std::size_t begin = text.find_first_not_of(" \t\r\n");
  if (json && begin != none && text[begin] == '[' && text.find("\"text\"") != none) {
    fail(path.string(),
         " is one JSON list, but JSON Lines has an object on each line. Read it with ",
         "read_dataset, or end its name in .txt to read it as plain text.");
  }
  return by_name ||
         ((json || !is_regular(path)) && starts_with_text_record(reader, text, most_bytes));
}

}  // namespace lockstep::detail
