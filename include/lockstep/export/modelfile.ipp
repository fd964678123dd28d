#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/chat/chat_template.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/export/modelfile.hpp"
#include "lockstep/io/output.hpp"

namespace lockstep {

namespace detail {

/// The texts that a template writes around messages of these roles, with the generation prompt.
inline std::vector<std::string> texts_around(const ChatTemplate& chat,
                                             const std::vector<std::string>& roles) {
  std::vector<Message> messages;
  messages.reserve(roles.size());
  for (const std::string& role : roles) {
    messages.push_back({role, concat("Probe", messages.size(), "Text")});
  }
  std::string rest = chat.render(messages, {.add_generation_prompt = true});
  std::vector<std::string> texts;
  for (const Message& message : messages) {
    const std::size_t at = rest.find(message.content);
    if (at == std::string::npos || at != rest.rfind(message.content)) {
      fail(chat.name(), " does not write each message once");
    }
    texts.push_back(rest.substr(0, at));
    rest.erase(0, at + message.content.size());
  }
  texts.push_back(rest);
  return texts;
}

/// An action of Go's templates that writes `text`. A Modelfile has no escapes of its own, ends a
/// value at quotes, and drops characters that do not print. So all of those become Go's escapes.
inline std::string go_text(std::string_view text) {
  std::string action = "{{ \"";
  for (const char letter : text) {
    if (letter == '\n') {
      action += "\\n";
    } else if (letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\') {
      action += letter;
    } else {
      action += "\\x" + hex_digits(static_cast<unsigned char>(letter)).substr(14);
    }
  }
  return action + "\" }}";
}

/// `bos` is the text of the token that Ollama puts first by itself.
inline std::string go_template(const ChatTemplate& chat, const std::string& bos) {
  const std::vector<std::string> turns = texts_around(chat, {"user", "assistant", "user"});
  const std::string& opening = turns[0];
  const std::string& to_answer = turns[1];
  const std::string& to_user = turns[2];
  const std::string& cue = turns[3];
  std::vector<std::string> system;
  try {
    system = texts_around(chat, {"system", "user", "assistant", "user"});
  } catch (const Error&) {
    system = {opening, "\n\n", to_answer, to_user, cue};  // As Gemma 2, it has no such role.
  }
  if (texts_around(chat, {"user"}) != std::vector{opening, cue} ||
      texts_around(chat, {"user", "assistant", "user", "assistant", "user"}) !=
          std::vector{opening, to_answer, to_user, to_answer, to_user, cue} ||
      system != std::vector{system[0], system[1], to_answer, to_user, cue}) {
    fail(chat.name(), " does not write every turn in the same way");
  }
  const auto first = [&](const std::string& text) {
    return go_text(text.substr(text.starts_with(bos) ? bos.size() : 0));
  };
  return concat(
      "{{ if .System }}", first(system[0]), "{{ .System }}", go_text(system[1]), "\n{{- else }}",
      first(opening), "{{ end }}\n", "{{- $answered := false }}{{ range .Messages }}\n",
      "{{- if eq .Role \"user\" }}{{ if $answered }}", go_text(to_user),
      "{{ end }}{{ .Content }}\n", "{{- else if eq .Role \"assistant\" }}", go_text(to_answer),
      "{{ .Content }}{{ $answered = true }}\n", "{{- end }}{{ end }}", go_text(cue));
}

}  // namespace detail

LOCKSTEP_INLINE std::filesystem::path write_modelfile(const ModelSource& model,
                                                      const std::filesystem::path& gguf) {
  const std::optional<ChatTemplate> chat = ChatTemplate::find(model.folder);
  if (!chat) {
    detail::fail(model.folder.string(), " has no chat template");
  }
  const std::string name = gguf.filename();
  if (name.ends_with(' ') ||
      std::ranges::any_of(name, [](unsigned char letter) { return letter < ' '; })) {
    detail::fail("a Modelfile cannot name the file ", detail::excerpt(name));
  }
  const std::optional<std::int32_t> bos =
      model.tokenizer ? model.tokenizer->first_token() : std::nullopt;
  const std::string text =
      detail::concat("FROM ./", name, "\nTEMPLATE \"\"\"",
                     detail::go_template(*chat, bos ? model.decode(std::array{*bos}) : ""),
                     "\"\"\"\nPARAMETER temperature 0\nPARAMETER repeat_penalty 1\n");
  std::filesystem::path path = detail::modelfile_of(gguf);
  write_owned_file(path, [&](const std::filesystem::path& staged) {
    OutputFile out(staged);
    out.append(text);
    out.commit();
  });
  return path;
}

}  // namespace lockstep
