#pragma once

#include <algorithm>
#include <climits>

#include "lockstep/chat/jinja/strings.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/data/utf8.hpp"
#include "lockstep/records/record.hpp"

namespace lockstep {

LOCKSTEP_INLINE bool Columns::given() const {
  return !text.empty() || !prompt.empty() || !answer.empty() || !messages.empty() ||
         !label.empty() || !chosen.empty() || !rejected.empty();
}

LOCKSTEP_INLINE void Columns::check(bool as_text) const {
  if (!chosen.empty() || !rejected.empty()) {
    if (chosen.empty() || rejected.empty() || detail::same_name(chosen, rejected)) {
      detail::fail("--chosen-column and --rejected-column must name two fields");
    }
    if (!text.empty() || !answer.empty() || !messages.empty() || has_labels() ||
        (as_text && !optional)) {
      detail::fail("--chosen-column and --rejected-column go only with --prompt-column");
    }
    return;
  }
  if (has_labels() && (!prompt.empty() || !answer.empty() || !messages.empty() || as_text)) {
    detail::fail("a classifier reads --text-column and --label-column, so it cannot go with ",
                 "--prompt-column, --answer-column, --messages-column or --as-text");
  }
  if (!label.empty() && detail::same_name(label, text)) {
    detail::fail("--text-column and --label-column name the same field. Give two");
  }
  const int shapes = (text.empty() ? 0 : 1) + (prompt.empty() ? 0 : 1) + (messages.empty() ? 0 : 1);
  if (shapes > 1 || (prompt.empty() != answer.empty() && !optional)) {
    detail::fail("give either --text-column, or both --prompt-column and --answer-column, or ",
                 "--messages-column");
  }
  if (std::find(prompt.begin(), prompt.end(), answer) != prompt.end()) {
    detail::fail("--prompt-column and --answer-column name the same field. Give two");
  }
  if (given() && as_text && !optional) {
    detail::fail("--as-text reads no columns. Give it or the names of columns, but not both");
  }
}

namespace detail {

LOCKSTEP_INLINE bool same_name(std::string_view left, std::string_view right) {
  const auto lower = [](char letter) {
    return letter >= 'A' && letter <= 'Z' ? letter + 32 : letter;
  };
  left = jinja::strip(left);
  right = jinja::strip(right);
  return std::equal(left.begin(), left.end(), right.begin(), right.end(),
                    [&](char ours, char theirs) { return lower(ours) == lower(theirs); });
}

LOCKSTEP_INLINE const jinja::Value* field_of(const jinja::Value& dict,
                                             std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    for (std::size_t index = 0; dict.is(jinja::Kind::dict) && index < dict.items().size();
         index += 2) {
      if (same_name(dict.items()[index].text(), name)) {
        return &dict.items()[index + 1];
      }
    }
  }
  return nullptr;
}

LOCKSTEP_INLINE const jinja::Value* filled_field(const jinja::Value& dict,
                                                 std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (const jinja::Value* value = field_of(dict, {name});
        value != nullptr && !value->is(jinja::Kind::none)) {
      return value;
    }
  }
  return nullptr;
}

LOCKSTEP_INLINE std::vector<std::string> names_in(const jinja::Value& dict) {
  std::vector<std::string> names;
  for (std::size_t index = 0; index < dict.items().size(); index += 2) {
    if (const std::string_view name = jinja::strip(dict.items()[index].text()); !name.empty()) {
      names.emplace_back(name);
    }
  }
  return names;
}

LOCKSTEP_INLINE bool is_message(const jinja::Value& value) {
  return field_of(value, {"role", "from"}) != nullptr &&
         field_of(value, {"content", "value", "tool_calls", "function_call"}) != nullptr;
}

LOCKSTEP_INLINE std::string counted(std::size_t count, std::string_view noun) {
  return concat(count, " ", noun, count == 1 ? "" : "s");
}

LOCKSTEP_INLINE std::string listed(const std::vector<std::string>& names) {
  constexpr std::size_t most = 12;
  std::string text;
  for (std::size_t index = 0; index < std::min(names.size(), most); ++index) {
    text += index == 0 ? "" : (index + 1 == names.size() ? " and " : ", ");
    text += '"' + excerpt(names[index], 60) + '"';
  }
  return names.size() > most ? concat(text, " and ", names.size() - most, " more") : text;
}

LOCKSTEP_INLINE std::string shell_word(const std::string& name) {
  std::string word;
  for (const char letter : excerpt(name, PATH_MAX)) {
    word += letter == '\'' ? "'\\''" : std::string(1, letter);
  }
  return word.find_first_of(" !\"#$&'()*;<>?[\\]`{|}~") == word.npos ? word : "'" + word + "'";
}

inline std::string prompt_flag(const std::vector<std::string>& prompt) {
  std::string flag = prompt.empty() ? "" : "--prompt-column ";
  for (const std::string& name : prompt) {
    flag += shell_word(name) + " ";
  }
  return flag;
}

LOCKSTEP_INLINE std::string pair_flags(const std::vector<std::string>& prompt,
                                       const std::string& answer) {
  return prompt_flag(prompt) + "--answer-column " + shell_word(answer);
}

LOCKSTEP_INLINE std::string preference_flags(const std::vector<std::string>& prompt,
                                             const std::string& chosen,
                                             const std::string& rejected) {
  return concat(prompt_flag(prompt), "--chosen-column ", shell_word(chosen), " --rejected-column ",
                shell_word(rejected));
}

LOCKSTEP_INLINE std::vector<std::string> RecordShape::prompts() const {
  std::vector<std::string> names = more_prompts;
  names.insert(names.begin(), fields[0]);
  return names;
}

LOCKSTEP_INLINE std::size_t RecordShape::fields_in(const jinja::Value& record) const {
  const auto has = [&](const std::string& name) { return field_of(record, {name}) != nullptr; };
  const bool first =
      has(fields[0]) || (named && std::any_of(more_prompts.begin(), more_prompts.end(), has));
  return static_cast<std::size_t>(std::count_if(fields.begin() + 1, fields.end(), has)) +
         (first ? 1 : 0);
}

LOCKSTEP_INLINE std::string RecordShape::described(std::size_t count) const {
  if (kind == Kind::labelled) {
    return concat(counted(count, "text"), " in ", listed({fields[0]}), " with labels in ",
                  listed({fields[1]}));
  }
  const char* const noun = kind == Kind::messages     ? "conversation"
                           : kind == Kind::pair       ? "pair"
                           : kind == Kind::preference ? "preference"
                                                      : "document";
  std::vector<std::string> names = fields;
  if (named) {
    names.insert(names.begin() + 1, more_prompts.begin(), more_prompts.end());
  }
  return concat(counted(count, noun), kind == Kind::pair ? " of " : " in ", listed(names));
}

/// Each pair of a name for the text and one for the label.
inline std::vector<RecordShape> labelled_shapes(const Columns& columns) {
  const auto names = [&](const std::string& given, std::vector<std::string> usual) {
    if (!given.empty()) {
      std::erase_if(usual, [&](const std::string& name) {
        return !columns.optional || same_name(name, given);
      });
      usual.insert(usual.begin(), given);
    }
    return usual;
  };
  std::vector<RecordShape> shapes;
  for (const std::string& text : names(
           columns.text,
           {"text", "sentence", "review", "content", "query", "utterance", "message", "comment"})) {
    for (const std::string& label : names(columns.label, {"label", "category", "class", "intent",
                                                          "sentiment", "topic", "target"})) {
      if (!same_name(text, label)) {
        const bool as_in_run = !(columns.text + columns.label).empty() &&
                               (columns.text.empty() || text == columns.text) &&
                               (columns.label.empty() || label == columns.label);
        const bool preferred = columns.optional && (shapes.empty() || as_in_run);
        shapes.push_back({RecordShape::Kind::labelled, {text, label}, {}, true, preferred});
      }
    }
  }
  return shapes;
}

LOCKSTEP_INLINE std::vector<RecordShape> shapes_for(const Columns& columns) {
  if (columns.has_labels()) {
    return labelled_shapes(columns);
  }
  using Kind = RecordShape::Kind;
  std::vector<RecordShape> shapes;
  if (!columns.prompt.empty()) {
    const std::vector<std::string> more(columns.prompt.begin() + 1, columns.prompt.end());
    shapes.push_back(columns.chosen.empty()
                         ? RecordShape{Kind::pair, {columns.prompt[0], columns.answer}, more, true}
                         : RecordShape{Kind::preference,
                                       {columns.prompt[0], columns.chosen, columns.rejected},
                                       more,
                                       true});
  } else if (!columns.chosen.empty()) {
    shapes.push_back({Kind::preference, {columns.chosen, columns.rejected}, {}, true});
  } else if (!columns.messages.empty()) {
    shapes.push_back({Kind::messages, {columns.messages}, {}, true});
  } else if (!columns.text.empty()) {
    shapes.push_back({Kind::document, {columns.text}, {}, true});
  }
  if (shapes.empty() || columns.optional) {
    shapes.push_back(
        {Kind::preference, {"instruction", "chosen", "rejected"}, {"input", "context"}});
    for (const char* prompt : {"instruction", "prompt"}) {
      shapes.push_back({Kind::preference, {prompt, "chosen_response", "rejected_response"}});
    }
    for (const char* prompt : {"prompt", "question", "conversations", "messages", "input"}) {
      shapes.push_back({Kind::preference, {prompt, "chosen", "rejected"}});
    }
    shapes.insert(shapes.end(),
                  {{Kind::preference, {"chosen", "rejected"}},
                   {Kind::preference, {"input", "preferred_output", "non_preferred_output"}},
                   {Kind::messages, {"messages"}},
                   {Kind::messages, {"conversations"}},
                   {Kind::pair, {"prompt", "completion"}},
                   {Kind::pair, {"question", "answer"}},
                   {Kind::pair, {"prompt", "response"}},
                   {Kind::pair, {"instruction", "output"}, {"input", "context"}},
                   {Kind::pair, {"instruction", "response"}, {"input", "context"}},
                   {Kind::document, {"text"}}});
  }
  return shapes;
}

LOCKSTEP_INLINE const RecordShape* shape_of(const jinja::Value& record,
                                            const std::vector<RecordShape>& shapes) {
  for (const RecordShape& shape : shapes) {
    if (!shape.fits(record)) {
      continue;
    }
    const auto is_empty = [&](const std::string& name) {
      const jinja::Value& value = *field_of(record, {name});
      return value.is(jinja::Kind::none) || (value.is_text() && value.text().empty());
    };
    if (shape.kind == RecordShape::Kind::preference && !shape.named &&
        std::all_of(shape.fields.end() - 2, shape.fields.end(), is_empty)) {
      continue;  // Arrow gives every record the fields of any.
    }
    if (shape.kind != RecordShape::Kind::messages || shape.named) {
      return &shape;
    }
    const jinja::Value& first = *field_of(record, {shape.fields[0]});
    if (first.is(jinja::Kind::list) ? !first.items().empty() && is_message(first.items()[0])
                                    : first.text().starts_with('[')) {
      return &shape;
    }
  }
  return nullptr;
}

LOCKSTEP_INLINE void refuse_fields(const std::string& file, const jinja::Value& record,
                                   const std::string& cause) {
  const std::vector<std::string> names = names_in(record);
  const char* const advice =
      "Name a pair with --prompt-column and --answer-column (several columns may make the prompt), "
      "a list of messages with --messages-column, a document with --text-column, or a better and a "
      "worse answer with --chosen-column and --rejected-column; or read the "
      "file as plain text with --as-text. A table's first row must name its columns";
  throw UnclearRecords(
      concat(file, " has ",
             names.empty() ? "no fields" : (names.size() == 1 ? "the field " : "the fields "),
             listed(names), ", ", cause, ". ", advice));
}

LOCKSTEP_INLINE void refuse_unknown_fields(const std::string& file, const jinja::Value& record,
                                           const std::vector<RecordShape>& shapes) {
  if (shapes.front().kind == RecordShape::Kind::labelled) {
    const bool needs_label = shapes.front().fields.size() > 1;
    if (const std::vector<std::string> names = names_in(record); needs_label && names.size() == 1) {
      throw UnclearRecords(concat(file, " has only the field ", listed(names),
                                  ", but needs a text ",
                                  "and its label. To have texts labelled, use predict"));
    }
    throw UnclearRecords(concat(file, " has the fields ", listed(names_in(record)),
                                shapes.size() == 1
                                    ? ", but needs " + listed(shapes[0].fields)
                                    : concat(", and it is not clear which is the text",
                                             needs_label ? " and which its label" : ""),
                                needs_label ? ". Name them with --text-column and --label-column"
                                            : ". Name it with --text-column"));
  }
  refuse_fields(
      file, record,
      shapes.size() == 1 ? "but needs " + listed(shapes[0].fields) : "which is no known shape");
}

LOCKSTEP_INLINE void refuse_long_record(const std::string& file, std::size_t line,
                                        std::size_t limit) {
  fail(file, " line ", line, " starts a record longer than the limit of ", limit, " bytes, or one ",
       "whose quote or bracket is never closed. The limit is a 64th of the memory (--memory) that ",
       "is left for the data, up to 100 MB");
}

}  // namespace detail

}  // namespace lockstep
