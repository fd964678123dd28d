#pragma once

// A folder's chat templates and sampling settings, as llama.cpp reads them from GGUF.

#include <cstdint>
#include <filesystem>
#include <limits>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/chat/saved_chat.hpp"
#include "lockstep/chat/template_source.hpp"
#include "lockstep/export/gguf_file.hpp"

namespace lockstep::detail {

/// `base` is the folder of an adapter's base, or else `folder`.
inline void add_chat_settings(GgufHeader& header, const std::filesystem::path& folder,
                              const std::filesystem::path& base) {
  std::vector<std::string> names;
  for (const auto& [name, source] :
       folder_templates(folder, settings_in(folder, {}, "tokenizer_config.json"))) {
    header.add_text("tokenizer.chat_template" + (name == "default" ? "" : "." + name), source);
    if (name != "default") {
      names.push_back(name);
    }
  }
  if (!names.empty()) {
    header.add_list("tokenizer.chat_templates", names);
  }

  const Json settings = settings_in(folder, base, "generation_config.json");
  if (const Json& top_k = member(settings, "top_k");
      top_k.is_number_unsigned() && top_k <= std::numeric_limits<std::int32_t>::max()) {
    header.add_integer("general.sampling.top_k", top_k.get<std::int32_t>());
  }
  for (const auto& [theirs, ours] : {std::pair{"temperature", "temp"},
                                     {"top_p", "top_p"},
                                     {"min_p", "min_p"},
                                     {"repetition_penalty", "penalty_repeat"}}) {
    if (const Json& value = member(settings, theirs); value.is_number()) {
      header.add_number(concat("general.sampling.", ours), value.get<double>());
    }
  }
}

}  // namespace lockstep::detail
