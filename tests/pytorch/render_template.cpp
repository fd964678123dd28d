// Renders chat templates for test_templates.py. Each line of input is a JSON object with `folder`
// and `cases`, and each case gets a line of output with `text` and `answers`, or with `error`.

#include <iostream>
#include <nlohmann/json.hpp>
#include <string>

#include "lockstep/chat/answers.hpp"
#include "lockstep/chat/json_value.hpp"

namespace {

using lockstep::detail::Conversation;
using lockstep::detail::Json;
using lockstep::detail::jinja::Value;

/// What stands in the place of each answer, or null if the template is at odds with itself.
Json answers_in(const lockstep::ChatTemplate& chat_template, const Conversation& conversation) {
  try {
    lockstep::detail::ProbedText probed(chat_template, conversation,
                                        lockstep::detail::start_of_day(""));
    Json answers = Json::array();
    for (const lockstep::detail::Answer& answer :
         lockstep::detail::AnswerFinder::find(probed, std::nullopt)) {
      answers.push_back(probed.text().substr(answer.bytes.begin, answer.bytes.size()));
    }
    return answers;
  } catch (const lockstep::Error&) {
    return nullptr;
  }
}

Json render(const lockstep::ChatTemplate& chat_template, const Value& request) {
  const bool prompt = request.find("add_generation_prompt")->truthy();
  const Conversation conversation{request.find("messages")->items(), *request.find("tools")};
  try {
    const std::string text =
        chat_template.render(conversation, prompt, lockstep::detail::start_of_day(""));
    return {{"text", text}, {"answers", prompt ? Json() : answers_in(chat_template, conversation)}};
  } catch (const lockstep::Error& error) {
    return {{"error", error.what()}};
  }
}

}  // namespace

int main() try {
  for (std::string line; std::getline(std::cin, line);) {
    const Value request = lockstep::detail::ValueBuilder::parse(line);
    const auto chat_template = lockstep::ChatTemplate::find(request.find("folder")->text());
    for (const Value& item : request.find("cases")->items()) {
      std::cout << (chat_template ? render(*chat_template, item) : Json()) << '\n';
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
