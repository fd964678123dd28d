// Renders chat templates for test_templates.py. Each line of input is a JSON object with `folder`
// and `cases`, and each case gets a line of output with `text` and `answers`, or with `error`.

#include <iostream>
#include <string>

#include "lockstep/chat/answers.hpp"
#include "lockstep/chat/json_value.hpp"

namespace {

using lockstep::detail::Conversation;
using lockstep::detail::Json;
using lockstep::detail::jinja::Value;

Json render(const lockstep::ChatTemplate& chat_template, const Value& request) {
  const bool prompt = request.find("add_generation_prompt")->truthy();
  const auto text_of = [&](const Conversation& conversation) {
    return chat_template.render(conversation, prompt, lockstep::detail::start_of_day(""));
  };
  const Conversation conversation{request.find("messages")->items(), *request.find("tools")};
  try {
    const std::string text = text_of(conversation);
    Json answers = Json::array();
    if (!conversation.messages.back().find("content")->is_text()) {
      return {
          {"text", text}};  // The readers of records join such parts before looking for answers.
    }
    for (const lockstep::Range answer :
         lockstep::detail::AnswerFinder::find(conversation, text, text_of)) {
      answers.push_back(text.substr(answer.begin, answer.size()));
    }
    return {{"text", text}, {"answers", answers}};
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
