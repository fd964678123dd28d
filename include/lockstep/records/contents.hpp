#pragma once

// From a record's fields to a document or a conversation.

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "lockstep/chat/chat_template.hpp"
#include "lockstep/chat/json_value.hpp"
#include "lockstep/jinja/printing.hpp"
#include "lockstep/records/record.hpp"

namespace lockstep::detail {

/// What a record holds, by one shape. Its constructor throws if that cannot be read at all.
class RecordContents {
 public:
  RecordContents(const Record& record, const RecordShape& shape) : record_(record) {
    if (shape.kind == RecordShape::Kind::document) {
      document = required_text(shape.fields[0]);
    } else if (shape.kind == RecordShape::Kind::messages) {
      add_messages(parsed(field(shape.fields[0]), shape.fields[0]), shape.fields[0]);
      if (const Value tools = parsed(field("tools"), "tools"); tools.truthy()) {
        conversation.tools = tools;
      }
    } else {
      add_side("user", shape.fields[0], shape.optional_field);
      add_side("assistant", shape.fields[1], "");
    }
  }

  std::string document;
  Conversation conversation;
  std::string flaw;  ///< If it has one, the record is passed over. It reads as "with no text".
  bool has_lookalikes = false;  ///< Characters that look like others, but get different tokens.

 private:
  using Kind = jinja::Kind;
  using Value = jinja::Value;

  /// A name that is spelled exactly wins over those in another case.
  Value field(const std::string& name) const {
    const jinja::Values& entries = record_.fields.items();
    std::size_t alike = 0;
    std::size_t exact = 0;
    for (std::size_t index = 0; index < entries.size(); index += 2) {
      alike += same_name(entries[index].text(), name) ? 1 : 0;
      exact += entries[index].text() == name ? 1 : 0;
    }
    if (alike > 1 && exact != 1) {
      fail("it has ", alike, " fields named ", listed({name}), ". Rename all but one");
    }
    const Value* found = exact == 1 ? record_.fields.find(name) : field_of(record_.fields, {name});
    return found == nullptr ? Value::none() : *found;
  }

  void set_flaw(std::string what) { flaw = flaw.empty() ? std::move(what) : flaw; }

  std::string text_of(const Value& value, const std::string& name) {
    if (value.has_items()) {
      fail(listed({name}), " must be text, but is ", value.described(),
           ". The file needs one record for each example");
    }
    std::string text = value.text();
    if (value.is(Kind::boolean)) {
      text = value.truthy() ? "true" : "false";
    } else if (value.is_number()) {
      jinja::append_repr(text, value);
    }
    if (record_.mended && text.find("\xEF\xBF\xBD") != text.npos) {
      set_flaw("with half of a character (a lone surrogate) in " + listed({name}));
    }
    // In UTF-8, the accents from U+0300 start with 0xCC.
    has_lookalikes =
        has_lookalikes || text.find('\xCC') != text.npos || text.find("\xC2\xA0") != text.npos;
    return text;
  }

  std::string required_text(const std::string& name) {
    std::string text = text_of(field(name), name);
    if (jinja::strip(text).empty()) {
      set_flaw("with no " + listed({name}));
    }
    return text;
  }

  /// A table holds a list as JSON in a cell.
  static Value parsed(const Value& value, const std::string& name) {
    try {
      return value.is_text() && value.truthy() ? ValueBuilder::parse(value.text()) : value;
    } catch (const Error& error) {
      fail(listed({name}), " ", error.what());
    }
  }

  /// Either side of a pair may also be a list of messages.
  void add_side(const char* role, const std::string& name, const std::string& appended) {
    if (const Value value = field(name);
        value.is(Kind::list) && value.truthy() && is_message(value.items()[0])) {
      add_messages(value, name);
      return;
    }
    std::string text = required_text(name);
    if (const std::string more = appended.empty() ? "" : text_of(field(appended), appended);
        !jinja::strip(more).empty()) {
      text += "\n\n" + more;
    }
    conversation.add(role, std::move(text));
  }

  void add_messages(const Value& messages, const std::string& name) {
    if (!messages.truthy()) {
      set_flaw("with no " + listed({name}));
    } else if (!messages.is(Kind::list)) {
      fail(listed({name}), " must be a list of messages, but is ", messages.described());
    }
    for (const Value& message : messages.items()) {
      add_message(message);
    }
  }

  static std::string role_of(const Value& message) {
    const Value* given = field_of(message, {"role", "from"});
    if (given == nullptr || !given->is_text()) {
      fail("a message needs a \"role\" and a \"content\", or a \"from\" and a \"value\"");
    }
    std::string role = jinja::ascii_lower(jinja::strip(given->text()));
    if (role == "human" || role == "gpt") {
      return role == "human" ? "user" : "assistant";
    }
    // Many templates drop a message of a role that they do not know.
    if (!jinja::is_one_of(role, {"system", "user", "assistant", "tool", "developer", "ipython"})) {
      fail("a message has the role ", listed({role}),
           ", which is none of system, user (or human), ",
           "assistant (or gpt), tool, developer and ipython");
    }
    return role;
  }

  /// Content may be a list of parts, which are joined if all are text.
  std::string content_of(const Value& content) {
    if (!content.is(Kind::list)) {
      return text_of(content, "content");
    }
    std::string text;
    for (const Value& part : content.items()) {
      const Value* piece = part.find("text");
      if (piece == nullptr) {
        fail("a message has a part that is not text, such as an image");
      }
      text += text_of(*piece, "content");
    }
    return text;
  }

  /// Gives a message the usual names, and keeps its other fields for the template. A null one is
  /// dropped: tables of Arrow add it for every field that some other message has.
  void add_message(const Value& message) {
    const std::string role = role_of(message);
    const Value* given = field_of(message, {"content", "value"});
    const Value content = given == nullptr ? Value::none() : *given;
    if (const Value* calls = message.find("tool_calls");
        content.is(Kind::none) && (calls == nullptr || !calls->truthy())) {
      set_flaw("with a message that has no content");
    }
    if (const Value* weight = message.find("weight");
        role == "assistant" && weight != nullptr && !weight->is(Kind::none) &&
        !(weight->is_number() && (weight->number() == 0 || weight->number() == 1))) {
      fail("an answer's \"weight\" must be the number 1 to learn it, or 0 not to");
    }
    jinja::Values entries{Value::string("role"), Value::string(role), Value::string("content"),
                          Value::string(content_of(content))};
    for (std::size_t index = 0; index < message.items().size(); index += 2) {
      const Value& key = message.items()[index];
      const Value& value = message.items()[index + 1];
      if (!value.is(Kind::none) &&
          !jinja::is_one_of(jinja::ascii_lower(key.text()), {"role", "from", "content", "value"})) {
        entries.insert(entries.end(), {key, value});
      }
    }
    conversation.messages.push_back(Value::list(std::move(entries), Kind::dict));
  }

  const Record& record_;
};

}  // namespace lockstep::detail
