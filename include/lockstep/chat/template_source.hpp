#pragma once

// Where the Jinja source of a chat template comes from: a model's folder, a file, or ChatML.

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "lockstep/data/json.hpp"

namespace lockstep::detail {

struct TemplateSource {
  std::string text;
  std::string name;  ///< For errors.
};

/// The file in a model's folder for the template with this name, such as "default" or "tool_use".
std::string template_file(const std::string& name);

/// `source`, after a statement that gives `system` to conversations with no system message. It
/// replaces any such statement that `source` starts with.
std::string with_system(std::string_view source, const std::string& system);

/// The sources of all a folder's templates, by name. A name may become that of a file, so one with
/// more than letters, digits, _ and - is skipped.
std::map<std::string, std::string> folder_templates(const std::filesystem::path& folder,
                                                    const Json& config);

/// The template called `name`, for the arguments of `ChatTemplate::choose`. `config` is the
/// folder's tokenizer_config.json. A model's chat_template.jinja brings the named ones beside it.
std::optional<TemplateSource> template_source(const std::filesystem::path& folder,
                                              const Json& config, const std::string& choice,
                                              const std::string& name);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/chat/template_source.ipp"
#endif
