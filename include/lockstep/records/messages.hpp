#pragma once

// From messages as data sets write them to the one form that chat templates expect.

#include <string>
#include <string_view>
#include <vector>

#include "lockstep/chat/chat_template.hpp"
#include "lockstep/chat/jinja/printing.hpp"

namespace lockstep::detail {

/// A field that is not read, and that the chat template is not required to render.
struct UnusedField {
  std::string name;
  jinja::Value value;
  bool in_message = false;
};

/// What was read of one record.
struct RecordContents {
  std::string document = {};
  std::string label = {};  ///< Of the document, for a classifier.
  Conversation conversation = {};
  Conversation rejected = {};  ///< Of a preference: the same, with the worse answer at its end.
  std::vector<UnusedField> unused = {};
  std::string flaw = {};        ///< Why the record is skipped, such as "with no text", or empty.
  bool has_lookalikes = false;  ///< Characters that look like others, but get different tokens.
};

/// Adds messages to a record's contents. It throws if one cannot be read at all.
class MessageReader {
 public:
  using Kind = jinja::Kind;
  using Value = jinja::Value;

  MessageReader(RecordContents& contents, bool mended) : contents_(contents), mended_(mended) {}

  void set_flaw(std::string what);
  std::string text_of(const Value& value, const std::string& name);

  /// Tables, and some data sets, hold a list or an object as a string of JSON.
  static Value parsed(const Value& value, const std::string& name);

  /// Wraps a tool or a call as {"type": "function", "function": ...}, which templates expect.
  static Value as_function(const Value& function);

  /// Unless they are `learned`, the assistant's turns get a weight of 0.
  void add_all(const Value& messages, const std::string& name, bool learned = true);

 private:
  static std::string role_of(const Value* given);
  std::string text_of_part(const Value& part);
  std::string text_of_content(const Value& content);

  /// OpenAI's files give a call's arguments as a string, which a template would escape again.
  static Value with_arguments_parsed(const Value& call);

  /// `given` is one call or a list. Those that are `bare` have only a name and arguments.
  static void add_calls(const Value& given, bool bare, jinja::Values& calls);

  static bool is_mask(std::string_view name);
  static bool mask_in(const Value& value, const std::string& name);

  /// Passes a message's extra field to the template. Metadata is listed as unused, and the template
  /// may ignore it. It must render anything else.
  void leave_to_template(const std::string& name, const Value& value);

  /// Null fields are dropped, since Arrow adds one for every field that any other message has.
  void add(const Value& message, bool learned);

  RecordContents& contents_;
  bool mended_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/records/messages.ipp"
#endif
