#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "lockstep/chat/jinja/limits.hpp"
#include "lockstep/chat/template_source.hpp"
#include "lockstep/core/error.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/data/files.hpp"
#include "lockstep/data/text_reader.hpp"
#include "lockstep/data/tokenizer.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::string template_file(const std::string& name) {
  return name == "default" ? "chat_template.jinja" : "additional_chat_templates/" + name + ".jinja";
}

/// A string literal on one line, with only the escapes that llama.cpp's Jinja also reads.
inline std::string jinja_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char letter : text) {
    const std::size_t escape = std::string_view("\"\\\n\r").find(letter);
    literal += escape == std::string_view::npos ? std::string{letter}
                                                : std::string{'\\', "\"\\nr"[escape]};
  }
  return literal + '"';
}

LOCKSTEP_INLINE std::string with_system(std::string_view source, const std::string& system) {
  constexpr std::string_view opening =
      "{%- if messages and messages[0]['role'] not in ['system', 'developer'] %}"
      "{%- set messages = [{'role': 'system', 'content': ";
  constexpr std::string_view closing = "}] + messages %}{%- endif %}";
  if (system.empty()) {
    return std::string(source);
  }
  if (valid_utf8_prefix(system) < system.size()) {
    fail("the system message is not UTF-8 text");
  }
  if (source.starts_with(opening)) {
    std::size_t quote = opening.size() + 1;
    while (quote < source.size() && source[quote] != '"') {
      quote += source[quote] == '\\' ? 2 : 1;
    }
    if (quote < source.size() && source.substr(quote + 1).starts_with(closing)) {
      source.remove_prefix(quote + 1 + closing.size());
      source.remove_prefix(source.starts_with('\n') ? 1 : 0);
    }
  }
  // Jinja drops a line break after a tag, so one is added only to protect the source's own spaces.
  // Otherwise errors give the lines of the original.
  return concat(opening, jinja_literal(system), closing,
                source.find_first_of(" \t\r\n") == 0 ? "\n" : "", source);
}

/// ChatML, after the tokenizer's BOS if it adds one. Generation stops only at a single token, so
/// the EOS takes the place of <|im_end|> in a vocabulary that lacks it.
inline std::string chatml_source(const std::filesystem::path& folder) {
  if (folder.empty() || !Tokenizer::exists_in(folder)) {
    fail("ChatML needs a token that ends an answer, but the model has no tokenizer. Start from a ",
         "model that has one");
  }
  const Tokenizer tokenizer(folder);
  const auto spelled = [&](std::optional<std::int32_t> id) {
    return id ? tokenizer.decode({&*id, 1}) : std::string();
  };
  std::string end = "<|im_end|>";
  if (tokenizer.encode("a" + end).size() != tokenizer.encode("a").size() + 1) {
    end = spelled(tokenizer.end_of_text());
  }
  if (end.empty()) {
    fail("ChatML needs a token that ends an answer, but the tokenizer in ", folder.string(),
         " has neither <|im_end|> nor an EOS. Name an eos_token in its tokenizer_config.json");
  }
  if (spelled(tokenizer.encode("a" + end).back()) != end) {
    end.insert(0, " ");  // An EOS that is normalized, as in early Llama 2 files, needs a space.
  }
  const std::string first = spelled(tokenizer.first_token());
  return concat(first.empty() ? "" : "{{- " + jinja_literal(first) + " }}\n",
                "{%- for message in messages %}\n"
                "  {{- '<|im_start|>' + message['role'] + '\\n' + (message['content'] or '') + ",
                jinja_literal(end + '\n'),
                " }}\n"
                "{%- endfor %}\n"
                "{%- if add_generation_prompt %}\n"
                "  {{- '<|im_start|>assistant\\n' }}\n"
                "{%- endif %}\n");
}

inline TemplateSource read_template(const std::filesystem::path& path) {
  open_regular(path);
  std::optional<std::string> text = read_text(path, jinja::max_source_bytes);
  if (!text) {
    fail(path.string(), " is longer than the limit of ", jinja::max_source_bytes, " bytes");
  }
  return {std::move(*text), path.string()};
}

/// As in transformers, a chat_template.jinja hides every template in tokenizer_config.json.
inline std::optional<TemplateSource> folder_template(const std::filesystem::path& folder,
                                                     const Json& config, const std::string& name) {
  for (const std::string& file :
       {"additional_chat_templates/" + name + ".jinja", template_file(name)}) {
    if (is_present(folder / file)) {
      return read_template(folder / file);
    }
  }
  if (is_present(folder / template_file("default"))) {
    return std::nullopt;
  }
  const std::string where = "the chat template in " + (folder / "tokenizer_config.json").string();
  const Json& listed = member(config, "chat_template");
  if (listed.is_string() && name == "default") {
    return TemplateSource{listed.get<std::string>(), where};
  }
  for (const Json& entry : listed) {
    const Json& source = member(entry, "template");
    if (member(entry, "name") == Json(name) && source.is_string()) {
      return TemplateSource{source.get<std::string>(), where};
    }
  }
  if (const std::filesystem::path file = folder / "chat_template.json";
      name == "default" && is_present(file)) {
    if (const Json source = member(read_json(file), "chat_template"); source.is_string()) {
      return TemplateSource{source.get<std::string>(), file.string()};
    }
  }
  return std::nullopt;
}

LOCKSTEP_INLINE std::map<std::string, std::string> folder_templates(
    const std::filesystem::path& folder, const Json& config) {
  if (folder.empty()) {
    return {};
  }
  std::vector<std::string> names{"default"};
  for (const std::string& file : names_in_folder(folder / "additional_chat_templates")) {
    names.push_back(std::filesystem::path(file).stem().string());
  }
  for (const Json& entry : member(config, "chat_template")) {
    if (const Json& name = member(entry, "name"); name.is_string()) {
      names.push_back(name.get<std::string>());
    }
  }
  const auto plain = [](char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
           (letter >= '0' && letter <= '9') || letter == '_' || letter == '-';
  };
  std::map<std::string, std::string> sources;
  for (const std::string& name : names) {
    if (!name.empty() && name.size() <= 64 && std::all_of(name.begin(), name.end(), plain)) {
      if (std::optional<TemplateSource> source = folder_template(folder, config, name)) {
        sources[name] = std::move(source->text);
      }
    }
  }
  return sources;
}

LOCKSTEP_INLINE std::optional<TemplateSource> template_source(const std::filesystem::path& folder,
                                                              const Json& config,
                                                              const std::string& choice,
                                                              const std::string& name) {
  if (choice.empty()) {
    return folder.empty() ? std::nullopt : folder_template(folder, config, name);
  }
  const std::filesystem::path file = choice;
  if (name != "default") {
    return file.filename() == template_file("default")
               ? folder_template(file.parent_path(), Json(), name)
               : std::nullopt;
  }
  if (choice == "chatml") {
    return TemplateSource{chatml_source(folder), "the chat template chatml"};
  }
  if (!is_present(file)) {
    fail("the chat template ", choice, " is neither a file nor chatml");
  }
  return read_template(file);
}

}  // namespace lockstep::detail
