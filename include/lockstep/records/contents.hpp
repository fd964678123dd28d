#pragma once

// From a record's fields to a document or a conversation.

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/records/answer_pair.hpp"
#include "lockstep/records/field_values.hpp"
#include "lockstep/records/messages.hpp"
#include "lockstep/records/record.hpp"

namespace lockstep::detail {

class RecordReader {
 public:
  /// Extracts the fields of `shape` from a record, and lists the rest as unused. Throws if it is
  /// malformed.
  static RecordContents read(const Record& record, const RecordShape& shape) {
    RecordContents contents;
    RecordReader reader(record, shape, contents);
    if (shape.kind == RecordShape::Kind::document) {
      contents.document = reader.required_text(shape.fields[0]);
    } else if (shape.kind == RecordShape::Kind::labelled) {
      contents.document = reader.required_text(shape.fields[0]);
      contents.label = reader.required_text(shape.fields[1]);
    } else if (shape.kind == RecordShape::Kind::preference) {
      contents.rejected = reader.read_preference();
    } else {
      reader.read_conversation();
    }
    const jinja::Values& entries = record.fields.items();
    for (std::size_t index = 0; index < entries.size(); index += 2) {
      if (!reader.used_[index / 2]) {
        contents.unused.push_back(
            {std::string(jinja::strip(entries[index].text())), entries[index + 1]});
      }
    }
    return contents;
  }

 private:
  using Kind = jinja::Kind;
  using Value = jinja::Value;

  RecordReader(const Record& record, const RecordShape& shape, RecordContents& contents)
      : entries_(record.fields.items()),
        shape_(shape),
        conversation_(contents.conversation),
        messages_(contents, record.mended),
        used_(entries_.size() / 2) {}

  /// Returns an unused field and marks it as used, if `fits` accepts its value; otherwise returns
  /// none. An exact name wins over one that differs in case.
  template <class Fits>
  Value take_if(const std::string& name, const Fits& fits) {
    std::size_t alike = 0;
    std::size_t exact = 0;
    std::size_t found = 0;
    for (std::size_t index = 0; index < entries_.size(); index += 2) {
      if (!used_[index / 2] && same_name(entries_[index].text(), name)) {
        found = exact == 0 ? index : found;
        exact += entries_[index].text() == name ? 1 : 0;
        ++alike;
      }
    }
    if (alike > 1 && exact != 1) {
      fail("it has ", alike, " fields named ", listed({name}), ". Rename all but one");
    }
    if (alike == 0 || !fits(entries_[found + 1])) {
      return Value::none();
    }
    used_[found / 2] = true;
    return entries_[found + 1];
  }

  Value take(const std::string& name) {
    return take_if(name, [](const Value&) { return true; });
  }

  /// Takes a list, which a table's cell may hold as JSON. Plain text under that name stays unused.
  Value take_list(const std::string& name) {
    const auto is_list = [](const Value& value) {
      return is_blank(value) || value.is(Kind::list) || value.text().starts_with('[');
    };
    return MessageReader::parsed(take_if(name, is_list), name);
  }

  std::string required_text(const Value& value, const std::string& name) {
    std::string text = messages_.text_of(value, name);
    if (jinja::strip(text).empty()) {
      messages_.set_flaw("with no " + listed({name}));
    }
    return text;
  }

  std::string required_text(const std::string& name) { return required_text(take(name), name); }

  static bool holds_messages(const Value& value) {
    return is_message(value.is(Kind::list) && value.truthy() ? value.items()[0] : value);
  }

  void read_conversation() {
    const std::string& first = shape_.fields[0];
    if (shape_.kind == RecordShape::Kind::messages) {
      messages_.add_all(MessageReader::parsed(take(first), first), first);
    } else {
      const Value answer = take(shape_.fields[1]);
      read_prompt(take(first));
      read_answer(answer, shape_.fields[1]);
      read_history();
    }
    read_system();
    read_tools();
  }

  void read_answer(const Value& answer, const std::string& name) {
    if (holds_messages(answer)) {
      messages_.add_all(answer, name);
    } else {
      conversation_.add("assistant", required_text(answer, name));
    }
  }

  /// Reads the conversation that ends with the chosen answer, and returns the other.
  Conversation read_preference() {
    const bool has_prompt = shape_.fields.size() > 2;
    AnswerPair pair;
    for (std::size_t side = 0; side < 2; ++side) {
      const std::string& name = shape_.fields[shape_.fields.size() - 2 + side];
      const Value answer = with_messages_parsed(take(name), name);
      read_answer(has_prompt ? answer : with_transcript_parsed(answer), name);
      pair.answers.at(side) = std::exchange(conversation_.messages, {});
    }
    const bool are_plain = !pair.holds_prompt();
    if (has_prompt && are_plain) {
      read_prompt(unwrapped_input(with_messages_parsed(take(shape_.fields[0]), shape_.fields[0])));
      pair.drop_repeated_answer(conversation_.messages);
    } else {
      conversation_.messages = pair.take_prompt();
      take_if(shape_.fields[0], [&](const Value& copy) {
        return copy.is_text() &&
               std::ranges::any_of(conversation_.messages, [&](const Value& message) {
                 return message.find("content")->text() == copy.text();
               });
      });
    }
    if (!pair.follows(conversation_.messages)) {
      messages_.set_flaw("whose two answers do not follow one prompt");
    }
    read_history();
    read_system();
    read_tools();
    if (!has_prompt && are_plain) {
      refuse_possible_prompt();
    }
    Conversation rejected = conversation_;
    rejected.messages = pair.after(conversation_.messages, 1);
    conversation_.messages = pair.after(conversation_.messages, 0);
    return rejected;
  }

  /// Two plain answers may begin alike by chance, while their prompt is in another field.
  void refuse_possible_prompt() const {
    for (std::size_t index = 0; index < entries_.size(); index += 2) {
      const std::string& name = entries_[index].text();
      if (const Value& value = entries_[index + 1]; !used_[index / 2] && value.is_text() &&
                                                    !is_blank(value) && !number_in(value) &&
                                                    judge_name(name) != FieldName::bookkeeping) {
        fail("it is not clear whether ", listed({name}), " is the prompt. If it is, give ",
             preference_flags({name}, shape_.fields[0], shape_.fields[1]),
             ". If both answers begin with their prompt, remove that field");
      }
    }
  }

  /// OpenAI's "input" is an object with the messages and the tools.
  Value unwrapped_input(const Value& input) {
    const Value* const messages = filled_field(input, {"messages"});
    if (const Value* tools = filled_field(input, {"tools"}); tools != nullptr && tools->truthy()) {
      conversation_.tools = *tools;
    }
    return messages != nullptr ? *messages : input;
  }

  /// Formats a field that is appended to the prompt. A list, such as choices, gives a line per
  /// item.
  std::string lines_of(const Value& value, const std::string& name) {
    if (!value.is(Kind::list)) {
      return is_blank(value) ? "" : messages_.text_of(value, name);
    }
    std::string text;
    for (const Value& item : value.items()) {
      text.append(text.empty() ? "" : "\n").append(messages_.text_of(item, name));
    }
    return text;
  }

  /// Assistant turns inside a prompt are context and may be wrong, so the loss leaves them out.
  void read_prompt(const Value& first) {
    const std::string& name = shape_.fields[0];
    if (holds_messages(first) && (shape_.more_prompts.empty() || !shape_.named)) {
      messages_.add_all(first, name, false);
      return;
    }
    std::string text = shape_.named ? messages_.text_of(first, name) : required_text(first, name);
    for (const std::string& other : shape_.more_prompts) {
      const Value value = take(other);
      if (const std::string more = lines_of(value, other); !more.empty()) {
        text = jinja::strip(text).empty() ? more : concat(text, "\n\n", more);
      }
    }
    if (jinja::strip(text).empty()) {
      messages_.set_flaw("with no " + listed({name}));
    }
    conversation_.add("user", std::move(text));
  }

  /// LLaMA-Factory's "history" holds earlier [prompt, answer] pairs, which it trains on too.
  void read_history() {
    const Value history = take_list("history");
    const jinja::Values last = std::exchange(conversation_.messages, {});
    for (const Value& earlier : history.items()) {
      if (is_message(earlier)) {
        messages_.add_all(earlier, "history", false);
      } else if (earlier.is(Kind::list) && earlier.items().size() == 2) {
        conversation_.add("user", required_text(earlier.items()[0], "history"));
        conversation_.add("assistant", required_text(earlier.items()[1], "history"));
      } else {
        fail("\"history\" must be a list of messages, or of [prompt, answer] pairs");
      }
    }
    conversation_.messages.insert(conversation_.messages.end(), last.begin(), last.end());
  }

  /// In a table whose columns the user named, "system" may also be a tag such as "Linux".
  void read_system() {
    const jinja::Values& messages = conversation_.messages;
    const auto fits = [&](const Value& value) {
      const bool any_text = !shape_.named || shape_.kind == RecordShape::Kind::messages;
      return is_blank(value) || (value.is_text() && (any_text || is_prose(value.text())));
    };
    for (const char* name : {"system", "system_prompt"}) {
      if (!messages.empty() && messages[0].find("role")->text() == "system") {
        return;
      }
      if (const Value system = take_if(name, fits); !is_blank(system)) {
        conversation_.add("system", messages_.text_of(system, name));
        std::rotate(conversation_.messages.begin(), conversation_.messages.end() - 1,
                    conversation_.messages.end());
      }
    }
  }

  /// ShareGPT's tools and OpenAI's older "functions" lack the wrapping that templates expect.
  void read_tools() {
    for (const std::string name : {"tools", "functions"}) {
      jinja::Values tools = take_list(name).items();
      if (name == "functions" || same_name(shape_.fields[0], "conversations")) {
        std::transform(tools.begin(), tools.end(), tools.begin(), MessageReader::as_function);
      }
      if (!tools.empty()) {
        conversation_.tools = Value::list(std::move(tools));
        return;
      }
    }
  }

  const jinja::Values& entries_;
  const RecordShape& shape_;
  Conversation& conversation_;
  MessageReader messages_;
  std::vector<bool> used_;  // For each field.
};

}  // namespace lockstep::detail
