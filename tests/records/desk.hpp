#pragma once

#include <string>

#include "chat/chat_model.hpp"
#include "lockstep/records/dataset.hpp"
#include "support/catch.hpp"

namespace records_desk {

using lockstep::Dataset;
using lockstep::DatasetOptions;

struct Case {
  std::string name;
  std::string bytes;
  std::string expected = {};
};

/// A model with a template, and a folder to write data in.
struct Desk {
  explicit Desk(const std::string& chat_template = chat_model::usual_template)
      : model(chat_model::write(folder, chat_template, chat_model::adds_first_token)) {}

  TempFolder folder;
  std::filesystem::path model;
  lockstep::Tokenizer tokenizer{model};
  DatasetOptions options{.corpus = {.tokenizer = &tokenizer}, .model = model, .held_out = 0};

  /// The training part as text, then " / " and any held-out part, then each note after " # ".
  std::string read_path(const std::string& name) const { return read_paths({folder / name}); }

  std::string read_paths(const std::vector<std::filesystem::path>& paths) const {
    const Dataset data = lockstep::read_dataset(paths, options);
    std::string text;
    for (const lockstep::DatasetPart* part : {&data.train, &data.held_out}) {
      text += part == &data.train || part->empty() ? "" : " / ";
      text += chat_model::shown({part->tokens.to_vector()});
      for (std::size_t index = 0; index < part->examples.size(); ++index) {
        text += chat_model::shown(part->examples[index]);
      }
    }
    for (const std::string& note : data.notes) {
      text += " # " + note;
    }
    return text;
  }

  std::string read(const Case& file) const {
    INFO(file.bytes.substr(0, 200));
    folder.write(file.name, file.bytes);
    return read_path(file.name);
  }

  std::string data(const Case& file) const {
    const std::string text = read(file);
    return text.substr(0, text.find(" # "));
  }
};

}  // namespace records_desk
