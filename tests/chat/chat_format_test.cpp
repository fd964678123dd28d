#include "lockstep/chat/chat_format.hpp"

#include "chat/chat_model.hpp"
#include "lockstep/chat/json_value.hpp"
#include "support/catch.hpp"

namespace chat_format_test {

using lockstep::ChatFormat;
using lockstep::ChatTemplate;
using Messages = std::vector<lockstep::Message>;

const Messages two_turns{
    {"user", "yes?"}, {"assistant", " yes "}, {"user", "yes"}, {"assistant", "<t>é</t>also"}};

ChatFormat format_for(const std::string& chat_template, const std::string& more = "") {
  const TempFolder folder;
  const std::filesystem::path model = chat_model::write(folder, chat_template, more);
  return {lockstep::Tokenizer(model), ChatTemplate::find(model), "2025-03-31"};
}

TEST_CASE("each answer counts through the token that ends its turn, and nothing else does") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"{{ m.content }}<end>|", "yes?<end>|[ yes <end>]|yes<end>|[<t>é</t>also<end>]|"},
      {"{{ m.content | trim }} {{ eos_token }}", "yes? </s>[yes </s>]yes </s>[<t>é</t>also </s>]"},
      {"{{ m.content }}|", "yes?|[ yes ]|yes|[<t>é</t>also]|"},
      // Thoughts are dropped, so a token joins the template's space to the answer.
      {" {{ m.content.split('</t>')[-1] }}<end>", " yes?<end> [ yes <end>] yes<end>[ also<end>]"},
      {"{{ '<t></t>' if loop.last and '</t>' not in m.content }}{{ m.content }}<end>",
       "yes?<end>[ yes <end>]yes<end>[<t>é</t>also<end>]"},
      {"{{ m.content if loop.index > 2 }}<end>", "<end><end>yes<end>[<t>é</t>also<end>]"},
  };
  for (const auto& [turn, expected] : cases) {
    ChatFormat format = format_for("{% for m in messages %}" + turn + "{% endfor %}");
    CHECK(chat_model::shown(format.encode(two_turns)) == expected);
  }
}

TEST_CASE("an answer's thoughts and calls of tools count, however the template places them") {
  const lockstep::detail::Conversation conversation{
      lockstep::detail::ValueBuilder::parse(
          R"([{"role": "user", "content": "q"},)"
          R"({"role": "assistant", "content": "", "tool_calls": ["f"]},)"
          R"({"role": "tool", "content": "r"},)"
          R"({"role": "assistant", "content": "b", "reasoning_content": "hm"}])")
          .items()};
  const std::vector<std::pair<std::string, std::string>> cases{
      {"{{ m.content }}{{ m.tool_calls | join }}", "q<end>[f<end>]r<end>[b<end>]"},
      {"{{ m.tool_calls | join if 'tool_calls' in m else m.content }}",
       "q<end>[f<end>]r<end>[b<end>]"},
      {"{{ '(' ~ m.reasoning_content ~ ')' if loop.last }}{{ m.content }}{{ m.tool_calls | join }}",
       "q<end>[f<end>]r<end>([hm)b<end>]"},
  };
  for (const auto& [turn, expected] : cases) {
    ChatFormat format = format_for("{% for m in messages %}" + turn + "<end>{% endfor %}");
    CHECK(chat_model::shown(format.encode(conversation)) == expected);
  }
}

TEST_CASE("the search for answers ends with the first that starts past the context") {
  lockstep::detail::Conversation conversation;
  for (int turn = 0; turn < 4; ++turn) {
    conversation.add("user", "q");
    conversation.add("assistant", "b");
  }
  ChatFormat format = format_for("{% for m in messages %}{{ m.content | upper }}<end>{% endfor %}");
  CHECK(chat_model::shown(format.encode(conversation, 6)) ==
        "Q<end>[B<end>]Q<end>[B<end>]Q<end>[B<end>]Q<end>B<end>");
}

TEST_CASE("answers are found where the tokens do not spell the text") {
  ChatFormat format =
      format_for(chat_model::usual_template,
                 R"("normalizer":{"type":"Replace","pattern":{"String":" "},"content":"▁"},)");
  CHECK(chat_model::shown(format.encode(two_turns)) ==
        "u:yes?<end>|a:[▁yes▁<end>]|u:yes<end>|a:[<t>é</t>also<end>]|");
}

TEST_CASE("a prompt ends with the start of an answer, and a template writes its own first token") {
  ChatFormat format =
      format_for("{{ strftime_now('%Y') }}" + std::string(chat_model::usual_template),
                 chat_model::adds_first_token);
  CHECK(format.decode(format.prompt(Messages{{"user", "hi"}})) == "2025u:hi<end>|a:");
  CHECK(format.end_tokens() == std::vector<std::int32_t>{257, 258});
}

TEST_CASE("with no template, an answer follows its prompt and ends the text") {
  ChatFormat format = format_for("", chat_model::adds_first_token);
  CHECK(chat_model::shown(format.encode(Messages{{"user", "b "}, {"assistant", "a"}})) ==
        "<s>b [a</s>]");
  CHECK(format.decode(format.prompt(Messages{{"user", "b "}})) == "<s>b ");
  CHECK_THROWS_WITH(format.encode(two_turns), contains("no chat template"));
}

TEST_CASE("a folder's template and special tokens are those that transformers would choose") {
  const TempFolder folder;
  const auto rendered = [&] { return ChatTemplate::find(folder / "")->render(two_turns, {}); };
  CHECK_FALSE(ChatTemplate::find(folder / ""));
  folder.write("tokenizer_config.json",
               R"({"eos_token":{"content":"E"},"chat_template":[{"name":"rag","template":"r"},)"
               R"({"name":"default","template":"listed {{ eos_token }}"}]})");
  CHECK(rendered() == "listed E");
  folder.write("special_tokens_map.json", R"({"eos_token":"M"})");
  folder.write("chat_template.jinja", "file {{ eos_token }}\r\n");
  CHECK(rendered() == "file M");
  folder.write("chat_template.jinja", "\n{% import 'x' %}");
  CHECK(ChatTemplate::find(folder / "")->source() == "\n{% import 'x' %}");
  CHECK_THROWS_WITH(rendered(), contains("chat_template.jinja, line 2: the tag 'import'"));
  CHECK_THROWS_WITH(ChatTemplate("").render({}, {.date = "2025-02-30"}), contains("YYYY-MM-DD"));
}

}  // namespace chat_format_test
