#pragma once

// A tokenizer in which a byte's id is its value, so that tests can read ids as text.

#include <cstdint>
#include <filesystem>
#include <string>

#include "lockstep/data/examples.hpp"
#include "lockstep/data/utf8.hpp"
#include "support/temp_folder.hpp"

namespace chat_model {

/// The ids from 256 on are <s>, </s>, <end>, and " a" as one token.
inline std::string tokenizer_json(const std::string& more = "") {
  std::string vocabulary;
  for (unsigned byte = 0, spare = 256; byte < 256; ++byte) {
    const bool shown = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    vocabulary += byte == '"' || byte == '\\' ? "\"\\" : "\"";
    lockstep::detail::append_utf8(vocabulary, shown ? byte : spare++);
    vocabulary += "\":" + std::to_string(byte) + ",";
  }
  return "{" + more +
         R"("added_tokens":[{"id":256,"content":"<s>"},{"id":257,"content":"</s>"},)"
         R"({"id":258,"content":"<end>","normalized":false}],)"
         R"("pre_tokenizer":{"type":"ByteLevel","add_prefix_space":false},)"
         R"("model":{"type":"BPE","merges":["Ġ a"],"vocab":{)" +
         vocabulary + R"("<s>":256,"</s>":257,"<end>":258,"Ġa":259}}})";
}

inline constexpr const char* adds_first_token =
    R"("post_processor":{"type":"TemplateProcessing","single":[{"SpecialToken":{"id":"<s>"}},)"
    R"({"Sequence":{"id":"A"}}],"special_tokens":{"<s>":{"id":"<s>","ids":[256]}}},)";

inline constexpr const char* usual_template =
    "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<end>|{% endfor %}"
    "{{ 'a:' if add_generation_prompt }}";

/// Writes the tokenizer, and the template unless it is empty.
inline std::filesystem::path write(const TempFolder& folder, const std::string& chat_template,
                                   const std::string& more = "") {
  folder.write("model/tokenizer.json", tokenizer_json(more));
  folder.write("model/tokenizer_config.json", R"({"bos_token":"<s>","eos_token":"</s>"})");
  if (!chat_template.empty()) {
    folder.write("model/chat_template.jinja", chat_template);
  }
  return folder / "model";
}

/// The text of an example, with its trained tokens in brackets.
inline std::string shown(const lockstep::Example& example) {
  const std::string names[] = {"<s>", "</s>", "<end>", " a"};
  std::string text;
  bool trained = false;
  for (std::size_t index = 0; index < example.ids.size(); ++index) {
    const bool now = index < example.trained.size() && example.trained[index] != 0;
    text += now == trained ? "" : (now ? "[" : "]");
    trained = now;
    const std::int32_t id = example.ids[index];
    text += id < 256 ? std::string(1, static_cast<char>(id)) : names[id - 256];
  }
  return text + (trained ? "]" : "");
}

}  // namespace chat_model
