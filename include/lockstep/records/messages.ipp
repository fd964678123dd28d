#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>

#include "lockstep/chat/json_value.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/records/field_values.hpp"
#include "lockstep/records/messages.hpp"
#include "lockstep/records/record.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void MessageReader::set_flaw(std::string what) {
  if (contents_.flaw.empty()) {
    contents_.flaw = std::move(what);
  }
}

LOCKSTEP_INLINE std::string MessageReader::text_of(const Value& value, const std::string& name) {
  if (value.has_items()) {
    fail(listed({name}), " must be text, but is ", value.described(),
         ". Give each example a record of its own, with that field as plain text");
  }
  std::string text = value.text();
  if (value.is(Kind::boolean)) {
    text = value.truthy() ? "true" : "false";
  } else if (value.is_number()) {
    jinja::append_repr(text, value);
  }
  if (mended_ && text.find("\xEF\xBF\xBD") != text.npos) {
    set_flaw("with half of a character (a lone surrogate) in " + listed({name}));
  }
  // In UTF-8, the accents from U+0300 start with 0xCC.
  contents_.has_lookalikes = contents_.has_lookalikes || text.find('\xCC') != text.npos ||
                             text.find("\xC2\xA0") != text.npos;
  return text;
}

LOCKSTEP_INLINE MessageReader::Value MessageReader::parsed(const Value& value,
                                                           const std::string& name) {
  try {
    return value.is_text() && !is_blank(value) ? ValueBuilder::parse(value.text()) : value;
  } catch (const Error& error) {
    fail(listed({name}), " ", error.what());
  }
}

LOCKSTEP_INLINE MessageReader::Value MessageReader::as_function(const Value& function) {
  return function.find("function") != nullptr
             ? function
             : Value::list({Value::string("type"), Value::string("function"),
                            Value::string("function"), function},
                           Kind::dict);
}

LOCKSTEP_INLINE void MessageReader::add_all(const Value& messages, const std::string& name,
                                            bool learned) {
  if (!messages.truthy()) {
    set_flaw("with no " + listed({name}));
  } else if (is_message(messages)) {
    add(messages, learned);
  } else if (messages.is(Kind::list)) {
    for (const Value& message : messages.items()) {
      add(message, learned);
    }
  } else {
    fail(listed({name}), " must be a list of messages, but is ", messages.described());
  }
}

LOCKSTEP_INLINE std::string MessageReader::role_of(const Value* given) {
  if (given == nullptr || !given->is_text()) {
    fail("a message needs a \"role\" and a \"content\", or a \"from\" and a \"value\"");
  }
  std::string role = jinja::ascii_lower(jinja::strip(given->text()));
  for (const auto& [alias, usual] : {std::pair{"human", "user"},
                                     {"gpt", "assistant"},
                                     {"model", "assistant"},
                                     {"function_call", "assistant"},
                                     {"observation", "tool"},
                                     {"function", "tool"}}) {
    if (role == alias) {
      return usual;
    }
  }
  if (!jinja::is_one_of(role, {"system", "user", "assistant", "tool", "developer", "ipython"})) {
    fail("a message has the role ", listed({role}), ", which is none of system, user (or ",
         "human), assistant (or gpt), tool (or observation), developer and ipython");
  }
  return role;
}

LOCKSTEP_INLINE std::string MessageReader::text_of_part(const Value& part) {
  if (!part.is(Kind::dict)) {
    return text_of(part, "content");
  }
  const Value* type = filled_field(part, {"type"});
  const Value* text = filled_field(part, {"text", "value", "content"});
  if (text == nullptr ||
      (type != nullptr && !jinja::is_one_of(type->text(), {"text", "input_text", "output_text"}))) {
    fail("a message has a part that is not text, but ",
         type == nullptr ? "has " + listed(names_in(part)) : "of type " + listed({type->text()}),
         ". Only text can be learned, so remove the part or the record");
  }
  for (std::size_t index = 0; index < part.items().size(); index += 2) {
    if (const Value& value = part.items()[index + 1]; &value != type && &value != text) {
      contents_.unused.push_back({part.items()[index].text(), value, true});
    }
  }
  return text_of(*text, "content");
}

LOCKSTEP_INLINE std::string MessageReader::text_of_content(const Value& content) {
  if (!content.is(Kind::list)) {
    return text_of_part(content);
  }
  std::string text;
  for (const Value& part : content.items()) {
    text += text_of_part(part);
  }
  return text;
}

LOCKSTEP_INLINE MessageReader::Value MessageReader::with_arguments_parsed(const Value& call) {
  if (!call.is(Kind::dict)) {
    fail("a call of a tool must be an object, but is ", call.described());
  }
  jinja::Values entries = call.items();
  for (std::size_t index = 0; index < entries.size(); index += 2) {
    Value& value = entries[index + 1];
    if (entries[index].text() == "function" && value.is(Kind::dict)) {
      value = with_arguments_parsed(value);
    } else if (entries[index].text() == "arguments" && value.is_text()) {
      value = is_blank(value) ? Value::list({}, Kind::dict) : parsed(value, "arguments");
    }
  }
  return Value::list(std::move(entries), Kind::dict);
}

LOCKSTEP_INLINE void MessageReader::add_calls(const Value& given, bool bare, jinja::Values& calls) {
  const Value all = parsed(given, bare ? "function_call" : "tool_calls");
  for (const Value& call : all.is(Kind::list) ? all.items() : jinja::Values{all}) {
    const Value whole = with_arguments_parsed(call);
    calls.push_back(bare ? as_function(whole) : whole);
  }
}

LOCKSTEP_INLINE bool MessageReader::is_mask(std::string_view name) {
  return jinja::is_one_of(
      name, {"weight", "loss_weight", "loss", "loss_mask", "train", "training", "trainable"});
}

LOCKSTEP_INLINE bool MessageReader::mask_in(const Value& value, const std::string& name) {
  const std::optional<double> number = number_in(value);
  if (number != 0.0 && number != 1.0) {
    fail("an answer's ", listed({name}), " must be 1 or true to learn it, or 0 or false not to");
  }
  return number == 1.0;
}

LOCKSTEP_INLINE void MessageReader::leave_to_template(const std::string& name, const Value& value) {
  if (!value.is_number() &&
      jinja::is_one_of(name, {"reasoning_content", "reasoning", "thinking"})) {
    return;
  }
  const FieldName seems = judge_name(name);
  const std::string& text = value.text();
  const bool short_tag =
      !value.has_items() && text.size() <= 64 && text.find_first_of(" \t\r\n") == text.npos;
  if (!short_tag &&
      (seems == FieldName::bookkeeping ? holds_prose(value, title_leeway)
                                       : seems == FieldName::content || seems == FieldName::media ||
                                             value.has_items() || holds_prose(value))) {
    return;
  }
  contents_.unused.push_back({name, value, true});
  std::vector<std::string>& names = contents_.conversation.bookkeeping;
  constexpr std::size_t most = 1000;
  if (!short_tag && names.size() < most && !std::count(names.begin(), names.end(), name)) {
    names.push_back(name);
  }
}

LOCKSTEP_INLINE void MessageReader::add(const Value& message, bool learned) {
  const Value* speaker = filled_field(message, {"role", "from"});
  const std::string role = role_of(speaker);
  const Value* content = filled_field(message, {"content", "value"});
  jinja::Values calls;
  std::string text;
  if (content != nullptr && same_name(speaker->text(), "function_call")) {
    add_calls(*content, true, calls);
  } else if (content != nullptr) {
    text = text_of_content(*content);
  }

  jinja::Values entries{Value::string("role"), Value::string(role), Value::string("content"),
                        Value::string(text)};
  std::optional<bool> mask;
  bool says_more = false;  // Perhaps a call under a name that only the template knows.
  for (std::size_t index = 0; index < message.items().size(); index += 2) {
    const Value& key = message.items()[index];
    const Value& value = message.items()[index + 1];
    const std::string name = jinja::ascii_lower(key.text());
    if (&value == speaker || &value == content || value.is(Kind::none)) {
      continue;
    }
    if (name == "tool_calls" || name == "function_call") {
      if (!is_blank(value)) {
        add_calls(value, name == "function_call", calls);
      }
    } else if (is_mask(name) && role == "assistant") {
      mask = mask_in(value, key.text()) && mask.value_or(true);
    } else if (is_mask(name)) {
      // OpenAI defines "weight" only for the assistant. Another nonzero mask asks to train on a
      // turn that is not an answer, so it is listed as unused.
      if (name != "weight" && number_in(value) != 0.0) {
        contents_.unused.push_back({key.text(), value, true});
      }
    } else if (name == "role" || name == "content") {
      contents_.unused.push_back({key.text(), value, true});
    } else {
      entries.insert(entries.end(), {key, value});
      says_more =
          says_more || (!value.items().empty() && judge_name(name) != FieldName::bookkeeping);
      leave_to_template(key.text(), value);
    }
  }

  learned = role == "assistant" && mask.value_or(learned);
  if (!calls.empty()) {
    entries.insert(entries.end(), {Value::string("tool_calls"), Value::list(std::move(calls))});
  } else if (content == nullptr && !says_more) {
    set_flaw("with a message that has no content");
  } else if (learned && !says_more && jinja::strip(text).empty()) {
    set_flaw("with a blank answer");
  }
  if (role == "assistant" && !learned) {
    entries.insert(entries.end(), {Value::string("weight"), Value::integer(0)});
  }
  contents_.conversation.messages.push_back(Value::list(std::move(entries), Kind::dict));
}

}  // namespace lockstep::detail
