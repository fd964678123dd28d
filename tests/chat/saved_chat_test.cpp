#include <nlohmann/json.hpp>

#include "lockstep/chat/saved_chat.hpp"

#include "chat/chat_model.hpp"
#include "support/catch.hpp"

namespace saved_chat_test {

using lockstep::ChatTemplate;
using lockstep::detail::Json;
using Files = lockstep::detail::SavedChat::Files;

Files files_for(const std::filesystem::path& model, const std::string& chat_template = "",
                const std::string& system = "") {
  return lockstep::detail::SavedChat::files(model, model, lockstep::Tokenizer(model),
                                            ChatTemplate::choose(model, chat_template, system));
}

std::string with_tools(const ChatTemplate& chat_template) {
  lockstep::detail::Conversation conversation{.tools = lockstep::detail::jinja::Value::list({})};
  conversation.add("user", "q");
  return chat_template.render(conversation, false, 0);
}

TEST_CASE("the end of a turn is saved among the end tokens, and as the tokenizer's EOS") {
  const TempFolder folder;
  const std::filesystem::path model = chat_model::write(folder, chat_model::usual_template);
  folder.write("model/special_tokens_map.json", R"({"eos_token": {"content": "</s>"}})");
  folder.write("model/config.json", R"({"bos_token_id": 256, "eos_token_id": 257})");
  Files files = files_for(model);
  CHECK(Json::parse(files["generation_config.json"]) ==
        Json::parse(R"({"bos_token_id": 256, "eos_token_id": [258, 257]})"));
  CHECK(Json::parse(files["tokenizer_config.json"]) ==
        Json::parse(R"({"bos_token": "<s>", "eos_token": "<end>"})"));
  CHECK(Json::parse(files["special_tokens_map.json"])["eos_token"] == "<end>");

  for (const auto& [name, bytes] : files) {
    folder.write("model/" + name, bytes);
  }
  CHECK(files_for(model) == Files{{"chat_template.jinja", chat_model::usual_template}});
}

TEST_CASE("the tokenizer keeps an EOS that the template writes, and sampling settings stay") {
  const TempFolder folder;
  const std::string source = "{{ eos_token }}" + std::string(chat_model::usual_template);
  const std::filesystem::path model = chat_model::write(folder, source);
  folder.write("model/generation_config.json", R"({"_from_model_config": true, "top_k": 5})");
  Files files = files_for(model);
  CHECK_FALSE(files.contains("tokenizer_config.json"));
  CHECK(Json::parse(files["generation_config.json"]) ==
        Json::parse(R"({"top_k": 5, "eos_token_id": [258, 257]})"));
}

TEST_CASE("with no template, the EOS that ends each answer is saved among the end tokens") {
  const TempFolder folder;
  const std::filesystem::path model = chat_model::write(folder, "");
  folder.write("model/generation_config.json", R"({"eos_token_id": 256})");
  CHECK(Json::parse(files_for(model).at("generation_config.json"))["eos_token_id"] ==
        std::vector{257, 256});
}

TEST_CASE("a saved model renders conversations with tools as its run did") {
  const TempFolder folder;
  const std::filesystem::path model = chat_model::write(folder, "");
  const std::string listed =
      R"({"chat_template": [{"name": "default", "template": "D"}, {"name": "../x", "template": "X"},)"
      R"({"name": "tool_use", "template": "T{{ messages[0].content }}"}]})";
  folder.write("model/tokenizer_config.json", listed);
  folder.write("other.jinja", "O");
  const bool replaced = GENERATE(false, true);
  const Files files =
      replaced ? files_for(model, folder / "other.jinja") : files_for(model, "", "be kind");
  CHECK(files.size() == 3);
  for (const auto& [name, bytes] : files) {
    folder.write("model/" + name, bytes);
  }
  const std::string expected = replaced ? "O" : "Tbe kind";
  CHECK(with_tools(*ChatTemplate::find(model)) == expected);
  CHECK(with_tools(*ChatTemplate::choose("", model / "chat_template.jinja", "")) == expected);
}

}  // namespace saved_chat_test
